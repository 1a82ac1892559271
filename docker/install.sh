#!/bin/sh
# Installs enginesweep, with the extras in $1, into an environment and a Python of its own.
# An image's own Python stays the toolchain's: their pins conflict.
set -eu
cd /opt/enginesweep

apt-get update
apt-get install --yes --no-install-recommends ca-certificates curl git
rm -rf /var/lib/apt/lists/*

# optimum-neuron's image has uv and no pip. The others have pip.
command -v uv || python3 -m pip install --no-cache-dir --target /opt/uv uv
export PATH="$PATH:/opt/uv/bin" UV_PYTHON_INSTALL_DIR=/opt/python
# A vendor's image may constrain every install to its own pins.
unset PIP_CONSTRAINT UV_CONSTRAINT
# The containers' user cannot write bytecode, and would compile Airflow anew for each command.
export UV_COMPILE_BYTECODE="${UV_COMPILE_BYTECODE:-1}"
uv venv --python 3.11 /opt/venv
uv pip install --no-cache --python /opt/venv/bin/python -c constraints.txt ".[$1]"
for program in airflow celery enginesweep mlflow; do
    ln -sf "/opt/venv/bin/$program" /usr/local/bin/
done

# Containers run as the owner of the config folder, in group 0.
install --directory --group 0 --mode 775 /var/lib/enginesweep /var/log/airflow
