# Stand-ins for NVIDIA's images and for the pause image. They share the programs in /opt/standins.
ARG BASE

FROM ${BASE} AS programs
COPY images/*.py ctk.py mps_control.py /opt/standins/
RUN python -m compileall -q /usr/lib/python3* /opt/standins \
 && for file in /opt/standins/*.py; do \
      { echo '#!/usr/bin/env -S python3 -S'; cat "$file"; } >"${file%.py}" && chmod +x "${file%.py}"; \
    done
ENV NVIDIA_VISIBLE_DEVICES=void

FROM programs AS pause
ENTRYPOINT ["sh", "-c", "trap 'exit 0' INT TERM; while true; do sleep 86400 & wait; done"]

FROM programs AS driver-manager
RUN ln -s /opt/standins/driver_manager /usr/local/bin/driver-manager

FROM programs AS toolkit
RUN ln -s /opt/standins/toolkit /usr/local/bin/nvidia-toolkit

FROM programs AS driver
COPY lib*.so.1 /usr/lib/x86_64-linux-gnu/
RUN ln -s /opt/standins/driver /usr/local/bin/nvidia-driver \
 && cp /opt/standins/smi /usr/bin/nvidia-smi \
 && cp /opt/standins/mps_control /usr/bin/nvidia-cuda-mps-control
ARG DRIVER_VERSION
ARG OS_TAG
# Without a step that runs, buildah's cache gives every variant the first one's variables.
RUN echo "$DRIVER_VERSION $OS_TAG" >/opt/standins/variant
ENV DRIVER_VERSION=${DRIVER_VERSION} STANDIN_OS_TAG=${OS_TAG}
