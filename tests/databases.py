"""Real databases for tests and benchmarks: a PostgreSQL server on loopback, and SQLite and DuckDB files."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from threading import Thread
from urllib.parse import urlsplit

import adbc_driver_duckdb.dbapi
import adbc_driver_postgresql.dbapi
import adbc_driver_sqlite.dbapi

from tests.jobs.processes import free_port

PASSWORD = "hush-hush-42"
MAKES = ("postgresql", "sqlite", "duckdb")


def postgres_programs():
    """Debian keeps them off the path."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return found and Path(found).resolve().parent


@contextmanager
def postgres_server():
    """Yields the URL of its first database. It refuses to run as root, so root runs it as nobody."""
    programs, port, user = postgres_programs(), free_port(), None if os.geteuid() else "nobody"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=ann", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "start", "--log=log", "-o", f"-h 127.0.0.1 -p {port} -k '' -c timezone=Asia/Tokyo")
        try:
            yield f"postgresql://ann:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def connect(location):
    if str(location).startswith("postgresql://"):
        return adbc_driver_postgresql.dbapi.connect(location, autocommit=True)
    driver = adbc_driver_duckdb if str(location).endswith(".duckdb") else adbc_driver_sqlite
    return driver.dbapi.connect(str(location), autocommit=True)


def run_sql(location, *statements):
    with connect(location) as connection:
        for statement in statements:
            with connection.cursor() as cursor:
                cursor.execute(statement)


def fetch(location, query):
    with connect(location) as connection, connection.cursor() as cursor:
        return cursor.execute(query).fetch_arrow_table()


def load(location, name, table):
    with connect(location) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest(name, table)


def new_database(make, folder, server):
    if make != "postgresql":
        run_sql(path := str(folder / f"shop.{make}"), "create table t (a integer)", "drop table t")
        return path
    name = f"shop_{os.urandom(4).hex()}"
    run_sql(server, f"create database {name}")
    return f"{server.rpartition('/')[0]}/{name}"


@contextmanager
def pgbouncer(url):
    """Yields the URL of that database behind a pooler in transaction mode, which has two connections to it."""
    server, port, user = urlsplit(url), free_port(), None if os.geteuid() else "nobody"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "users").write_text(f'"ann" "{PASSWORD}"\n')
        Path(folder, "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\nauth_file = {folder}/users\n"
            "pool_mode = transaction\ndefault_pool_size = 2\nserver_round_robin = 1\n"
        )
        if user:
            shutil.chown(folder, user)
        with subprocess.Popen([pgbouncer_program(), f"{folder}/ini"], user=user, stderr=subprocess.PIPE) as pooler:
            try:
                assert any(b"process up" in line for line in pooler.stderr)
                Thread(target=pooler.stderr.read, daemon=True).start()
                yield url.replace(f":{server.port}/", f":{port}/")
            finally:
                pooler.kill()


def pgbouncer_program():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
