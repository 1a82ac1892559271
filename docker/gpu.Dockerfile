# The gpu worker, and the image of a Batch or Kubernetes job on GPUs. It keeps the TensorRT-LLM of its base.
# For compiled engines, build NVIDIA's release image of 0.18.2 or 0.17.0, which has
# gptManagerBenchmark, and name it as TOOLCHAIN_IMAGE.
ARG TOOLCHAIN_IMAGE=nvcr.io/nvidia/tensorrt-llm/release:1.2.1
FROM $TOOLCHAIN_IMAGE
# The dependency group that is installed into a base without TensorRT-LLM.
ARG TOOLCHAIN_GROUP=tensorrt-llm
ARG MODEL_OPTIMIZER_GIT=https://github.com/NVIDIA/Model-Optimizer.git
COPY . /opt/enginesweep
RUN sh /opt/enginesweep/docker/install.sh celery,sagemaker
RUN /opt/venv/bin/python /opt/enginesweep/docker/complete_tensorrt_llm.py "$TOOLCHAIN_GROUP" "$MODEL_OPTIMIZER_GIT"
# NVIDIA sets the paths of TensorRT, UCX and NIXL only in bash's start-up file, which `docker exec`
# skips. So enginesweep starts through bash, and any other command at least finds TensorRT.
RUN rm /usr/local/bin/enginesweep \
    && printf '#!/bin/bash\nexec /opt/venv/bin/enginesweep "$@"\n' > /usr/local/bin/enginesweep \
    && chmod 755 /usr/local/bin/enginesweep
ENV LD_LIBRARY_PATH=/usr/local/tensorrt/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
ENV HOME=/var/lib/enginesweep USER=enginesweep AIRFLOW_HOME=/tmp/airflow
WORKDIR /var/lib/enginesweep
