from gpuop.cli.main import main

main()
