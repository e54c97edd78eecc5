"""The stand-ins for PostgreSQL's clock and chance. They keep the built-in names, which name a selected column."""

import hashlib
from datetime import datetime
from typing import Any

from psycopg import Connection

from forkyard.worlds.database.postgres.catalog import TABLES

_CALLS = dict.fromkeys(("now", "transaction_timestamp", "statement_timestamp", "clock_timestamp"), "timestamptz")
_KEYWORDS = {
    "current_timestamp": "timestamptz",
    "current_date": "date",
    "current_time": "timetz",
    "localtimestamp": "timestamp",
    "localtime": "time",
}
_TIMES = """
    create function _forkyard.timeofday() returns text language sql stable
        as $$select to_char(_forkyard.clock_timestamp(), 'Dy Mon DD HH24:MI:SS.US YYYY TZ')$$;
    create function _forkyard.moment(words text) returns timestamptz language sql stable as $$
        select case when words = 'now' then _forkyard.now() else (
            _forkyard."current_date"() + array_position('{yesterday,today,tomorrow}', split_part(words, ' ', 1)) - 2
            + coalesce(nullif(split_part(words, ' ', 2), ''), '0:00')::time)::timestamptz end $$;
    create function _forkyard.age(timestamptz) returns interval language sql stable
        as $$select pg_catalog.age(_forkyard."current_date"()::timestamptz, $1)$$;
    create function _forkyard.age(timestamp) returns interval language sql stable
        as $$select pg_catalog.age(_forkyard."current_date"()::timestamp, $1)$$;
    create procedure _forkyard.forward_other_ages() language plpgsql as $$
    declare definition text;
    begin
        for definition in
            select format('create or replace function _forkyard.age(%s) returns %s language sql as %L',
                pg_get_function_arguments(oid), pg_get_function_result(oid), format('select %s.age(%s)',
                    pronamespace::regnamespace, (select string_agg('$' || n, ',') from generate_series(1, pronargs) n)))
            from pg_proc where proname = 'age' and pronamespace <> '_forkyard'::regnamespace
                and oidvectortypes(proargtypes) not in ('timestamp with time zone', 'timestamp without time zone')
        loop execute definition; end loop;
    end $$;
    call _forkyard.forward_other_ages();
    create function _forkyard.loading() returns boolean language sql stable as 'select true'"""
# A transaction's first draw seeds the session's generator from a counter that all connections share. No rollback
# takes a draw back, or a retry after a collision would never end. `nextval` would change what `lastval()` returns.
_CHANCE = """
    create sequence _forkyard.chance;
    grant select, update on _forkyard.chance to public;
    create function _forkyard.random() returns float8 language plpgsql as $$
    declare turn bigint;
    begin
        if current_setting('forkyard.seeded', true) is distinct from 'on' then
            perform pg_advisory_lock('_forkyard.chance'::regclass::int, 0);
            select last_value + 1 into turn from _forkyard.chance;
            if current_setting('transaction_read_only') = 'off' then perform setval('_forkyard.chance', turn); end if;
            perform pg_advisory_unlock('_forkyard.chance'::regclass::int, 0);
            perform setseed(('x' || md5(turn::text))::bit(52)::bigint / 2 ^ 52);
            perform set_config('forkyard.seeded', 'on', true);
        end if;
        return pg_catalog.random();
    end $$;
    create function _forkyard.gen_random_bytes(count int) returns bytea language sql as $$
        select substr(string_agg(sha256(float8send(_forkyard.random())), ''), 1, count)
        from generate_series(0, count / 32) $$;
    create function _forkyard.gen_random_uuid() returns uuid language sql as $$
        select overlay(overlay(md5(float8send(_forkyard.random()) || float8send(_forkyard.random()))
            placing '4' from 13) placing '8' from 17)::uuid $$;""" + "".join(
    f"create function _forkyard.{name}() returns uuid language sql as 'select _forkyard.gen_random_uuid()';"
    for name in ("uuid_generate_v1", "uuid_generate_v1mc", "uuid_generate_v4", "uuidv4")
)


def install(connection: Connection[Any], now: datetime | None) -> None:
    """Put the stand-ins into an empty database, before its schema is loaded."""
    connection.execute("create schema _forkyard; grant usage on schema _forkyard to public")
    set_clock(connection, now)
    connection.execute(f"{_TIMES}; {_CHANCE}")
    set_seed(connection, "loading")


def finish_loading(connection: Connection[Any]) -> None:
    """Checks that read the clock bind from here on. The rows that came were written at other times."""
    query = f"""
        select format('alter table %s drop constraint %I, add constraint %2$I %s not valid', t.quoted, conname,
                      pg_get_constraintdef(k.oid))
        from ({TABLES}) t join pg_constraint k on conrelid = t.oid
        where contype = 'c' and coninhcount = 0 and convalidated
          and pg_get_constraintdef(k.oid) ~ '_forkyard.loading'"""
    for (statement,) in connection.execute(query).fetchall():
        connection.execute(statement)
    connection.execute(
        "create or replace function _forkyard.loading() returns boolean language sql stable as 'select false'"
    )
    set_seed(connection, "loaded")


def set_clock(connection: Connection[Any], now: datetime | None) -> None:
    """For every connection to this database, and for its clones. Without a time, it reads the real clock."""
    definitions = []
    for name, type in (_CALLS | _KEYWORDS).items():
        real = f"{name}()" if name in _CALLS else name
        value = f"'{now.isoformat()}'::timestamptz::{type}" if now else real
        definitions.append(
            f'create or replace function _forkyard."{name}"() returns {type} language sql stable as $$select {value}$$'
        )
    connection.execute(";".join(definitions))


def set_seed(connection: Connection[Any], seed: str) -> None:
    """For every transaction that begins later, here or in a clone. The same seed gives the same UUIDs again."""
    start = 1 + int.from_bytes(hashlib.sha256(seed.encode()).digest()[:7])
    connection.execute(f"select setval('_forkyard.chance', {start})")
