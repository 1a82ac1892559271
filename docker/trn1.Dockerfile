# The trn1 worker, and the image of a Batch or Kubernetes job on Trainium or Inferentia.
# An engine loads only under the versions that compiled it, so this starts from the serving image,
# and installs nothing over its toolchain.
ARG NEURON_IMAGE=ghcr.io/huggingface/optimum-neuron-vllm:0.4.5
FROM $NEURON_IMAGE
RUN python3 -c "from importlib.metadata import version; print(*map(version, ['optimum-neuron', 'neuronx-cc', 'vllm']))"
COPY . /opt/enginesweep
RUN sh /opt/enginesweep/docker/install.sh celery,sagemaker
ENV HOME=/var/lib/enginesweep USER=enginesweep AIRFLOW_HOME=/tmp/airflow PATH=$PATH:/opt/aws/neuron/bin
# The base keeps weights in /tmp and compiled graphs in /var/tmp, which go with the container.
ENV HF_HUB_CACHE=/var/lib/enginesweep/.cache/huggingface/hub \
    NEURON_COMPILE_CACHE_URL=/var/lib/enginesweep/.cache/neuron-compile-cache
WORKDIR /var/lib/enginesweep
ENTRYPOINT []
