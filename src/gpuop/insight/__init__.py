"""Commands that only read a cluster: status, doctor, plan and must-gather."""
