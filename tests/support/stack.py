"""The services of docker-compose.yaml, as processes on loopback.

Commands, settings and health checks come from `docker-compose config`. Only addresses and paths
are translated, so the file and what is tested cannot drift apart.
"""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from enginesweep.backends import conda
from enginesweep.host.processes.ports import free_port
from enginesweep.steps.upkeep import init_folder

ROOT = Path(__file__).parents[2]
WORKERS = ("worker-cpu", "worker-gpu", "worker-trn1")
_PORTS = {"postgres": 5432, "redis": 6379, "store": 8333, "mlflow": 5000, "api-server": 8080}
_STAGES = (
    ("postgres", "redis", "store"),
    ("setup",),
    ("mlflow", "api-server", "scheduler", "dag-processor", "triggerer", *WORKERS),
)


def compose_config(folder, **env):
    """As Compose resolves the file in a folder that `init` has made."""
    program = conda.installed("docker-compose", "docker-compose") / "docker-compose"
    arguments = [program, "--profile", "*", "config", "--format", "json"]
    done = subprocess.run(arguments, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode:
        raise ValueError(done.stderr)
    return json.loads(done.stdout)


def _postgres_programs():
    """Debian's if it is there: as root it runs as `nobody`, who may not reach root's cache."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    return debian[-1].parent if debian else conda.installed("postgresql", "postgresql")


class Stack:
    def __init__(self, folder, dotenv, env, airflow_bin=None):
        """`dotenv` is added to the .env of `init`, and `env` to every service's environment.

        `airflow_bin` has the programs of all services but MLflow, if not our own environment.
        """
        self._airflow_bin = airflow_bin
        self.folder, self.configs = folder, folder / "configs"
        init_folder.init(self.configs)
        (self.configs / "sweeps/quickstart.yaml").unlink()
        with (self.configs / ".env").open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in dotenv.items())
        self.services = compose_config(self.configs)["services"]
        assert set(self.services) == {name for stage in _STAGES for name in stage}
        self.ports = {port: free_port() for port in _PORTS.values()}
        self.processes = {}
        self._database = Path(tempfile.mkdtemp())
        programs = [Path(sys.executable).parent, _postgres_programs()]
        programs += [conda.installed(name, name) for name in ("redis-server", "seaweedfs")]
        ours = ("AIRFLOW", "AWS_", "MLFLOW_", "ENGINESWEEP_")
        self._env = {k: v for k, v in os.environ.items() if not k.startswith(ours)} | {
            "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
            "AWS_EC2_METADATA_DISABLED": "true",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            **{k: os.environ[k] for k in ("ENGINESWEEP_CACHE",) if k in os.environ},
        }
        self._overrides = env

    def url(self, name):
        return f"http://127.0.0.1:{self.ports[_PORTS[name]]}"

    def volume(self, name):
        (self.folder / "volumes" / name).mkdir(parents=True, exist_ok=True)
        return self.folder / "volumes" / name

    def _here(self, name, text):
        places = {"/opt/enginesweep": ROOT, "/configs": self.configs}
        for mount in self.services[name].get("volumes", ()):
            if mount["type"] == "volume":
                places[mount["target"]] = self.volume(mount["source"])
        text = re.sub(rf"\b({'|'.join(_PORTS)}):(?=\d+\b)", "127.0.0.1:", text.replace("$$", "$"))
        numbers = "|".join(map(str, self.ports))
        text = re.sub(rf"\b({numbers})\b", lambda port: str(self.ports[int(port[0])]), text)
        paths = rf"(?<![\w/])({'|'.join(places)})\b"
        return re.sub(paths, lambda path: str(places[path[0]]), text).replace(
            "0.0.0.0", "127.0.0.1"
        )

    def env(self, name):
        service, own = self.services[name], self.folder / "containers" / name
        own.mkdir(parents=True, exist_ok=True)
        container = {"AIRFLOW_HOME": own, "ENGINESWEEP_RUNTIME": own / "runtime"}
        container["HOSTNAME"] = service.get("hostname", name)
        if self._airflow_bin and name != "mlflow":
            container["PATH"] = f"{self._airflow_bin}{os.pathsep}{self._env['PATH']}"
        given = service.get("environment", {})
        written = {k: self._here(name, v) for k, v in given.items() if v is not None}
        return self._env | {k: str(v) for k, v in container.items()} | written | self._overrides

    def _command(self, name):
        words = [self._here(name, word) for word in self.services[name].get("command") or ()]
        if name == "store":  # The image's entry point, and the ports that a container would hide.
            inner = [f"-{part}.port" for part in ("master", "volume", "filer")]
            inner += [f"-{part}.port.grpc" for part in ("master", "volume", "filer", "s3")]
            self._inner = getattr(self, "_inner", None) or [f"{f}={free_port()}" for f in inner]
            return ["weed", *words, *self._inner]
        if name in WORKERS:  # A worker's log server cannot be kept to loopback.
            return [*words, "--skip-serve-logs", "--celery-hostname", name]
        return words

    def _postgres(self):
        """What the image's entry point does. Returns the command and its user."""
        env, user = self.env("postgres"), "nobody" if os.geteuid() == 0 else None
        data, password = self._database / "data", self._database / "password"
        password.write_text(env["POSTGRES_PASSWORD"])
        if user:
            shutil.chown(self._database, user)
        as_owner = {"env": env, "user": user, "cwd": self._database, "capture_output": True}
        initdb = ["initdb", "-D", data, "-U", env["POSTGRES_USER"], "--pwfile", password]
        subprocess.run([*initdb, "-A", "scram-sha-256", "-E", "UTF8", "-N"], check=True, **as_owner)
        create = f"CREATE DATABASE {env['POSTGRES_DB']}".encode()
        single = ["postgres", "--single", "-D", data, "postgres"]
        subprocess.run(single, input=create, check=True, **as_owner)
        port = str(self.ports[5432])
        return ["postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", self._database], user

    def start(self, *names):
        for name in names:
            command, user = self._postgres() if name == "postgres" else (self._command(name), None)
            env = self.env(name)
            with (self.folder / f"{name}.log").open("ab") as log:
                self.processes[name] = subprocess.Popen(
                    command,
                    env=env,
                    user=user,
                    cwd=self._database if user else env["AIRFLOW_HOME"],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
        for name in names:
            self._await(name)
        self.processes.pop("setup", None)

    def _await(self, name):
        deadline, process = time.monotonic() + 400, self.processes[name]
        while not (process.poll() == 0 if name == "setup" else self._is_healthy(name)):
            log = (self.folder / f"{name}.log").read_text(errors="replace")[-3000:]
            assert process.poll() in (None, 0), f"{name} has ended:\n{log}"
            assert time.monotonic() < deadline, f"{name} is not healthy:\n{log}"
            time.sleep(1)

    def _is_healthy(self, name):
        kind, *words = [self._here(name, w) for w in self.services[name]["healthcheck"]["test"]]
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else words
        return subprocess.run(command, env=self.env(name), capture_output=True).returncode == 0

    def family(self, name):
        leader = psutil.Process(self.processes[name].pid)
        return [leader, *leader.children(recursive=True)]

    def kill(self, name, spare=()):
        """`kill -9` of the service and all that it has started, as when its host goes down."""
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in (p for p in self.family(name) if p.pid not in spare):
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        self.processes.pop(name).wait()

    def stop(self, name):
        self.processes[name].terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.processes[name].wait(40)
        self.kill(name) if self.processes[name].poll() is None else self.processes.pop(name)

    def __enter__(self):
        try:
            for stage in _STAGES:
                self.start(*(name for name in stage if name in self.services))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(list(self.processes)):
            # PostgreSQL has shared memory to give back.
            self.stop(name) if name == "postgres" else self.kill(name)
        shutil.rmtree(self._database, ignore_errors=True)

    def client_env(self):
        """For commands that use the deployment from outside."""
        env = self.env("setup")
        shared = {k: v for k, v in env.items() if k.startswith(("AWS_", "MLFLOW_"))}
        login = {"ENGINESWEEP_AIRFLOW_PASSWORD": env["ADMIN_PASSWORD"]}
        return shared | login | {"ENGINESWEEP_STORE": env["ENGINESWEEP_STORE"]}

    def sql(self, statement, database="airflow"):
        import psycopg

        url = self.env("setup")["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"].replace("+psycopg", "")
        with psycopg.connect(url, dbname=database, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None
