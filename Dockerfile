# The operator and the node programs. BASE needs glibc, since they load the driver's libraries, and libstdc++.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
ARG PIP_INDEX_URL=""
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ONLY_BINARY=:all: PIP_CONSTRAINT=/src/constraints.txt
WORKDIR /src

# The dependencies first, so that a change to the code downloads nothing.
COPY pyproject.toml constraints.txt ./
RUN python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >requirements.txt \
 && python -m venv /opt/build \
 && python -m venv --without-pip /opt/gpuop \
 && /opt/build/bin/pip install -q hatchling \
 && /opt/build/bin/pip --python /opt/gpuop/bin/python install -q --no-compile -r requirements.txt \
 && python -m compileall -q --invalidation-mode unchecked-hash /opt/gpuop/lib

COPY README.md ./
COPY src src
RUN /opt/build/bin/hatchling build -t wheel 2>&1 \
 && /opt/build/bin/pip --python /opt/gpuop/bin/python install -q --no-compile --no-deps dist/*.whl \
 && python -m compileall -q --invalidation-mode unchecked-hash /opt/gpuop/lib/*/site-packages/gpuop \
 && mkdir /commands \
 && python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["scripts"], sep="\n")' \
  | while read -r name; do cp "/opt/gpuop/bin/$name" /commands/ || exit; done

FROM ${BASE}
# The base comes without bytecode, and every container would compile the standard library anew.
RUN python -m compileall -q -x '/(site-packages|test|idlelib|tkinter|turtledemo|lib2to3)/' \
      --invalidation-mode unchecked-hash "$(python -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /opt/gpuop /opt/gpuop
COPY --from=build /commands/ /usr/bin/
# A BASE that lacks a library fails here, and not on a node.
RUN /opt/gpuop/bin/python -c 'import grpc'
# Where NVIDIA's runtime is the default, it gives this image no GPU unless the pod asks.
ENV NVIDIA_VISIBLE_DEVICES=void
ENTRYPOINT ["gpuop"]
