"""The statements on Procrastinate's queue. Its functions choose jobs, lock them and prune workers.

Its Python worker is not used. That one ends when the database restarts, and finishes a job by id
alone, so after a freeze it would delete a job that another process has taken over.
"""

import hashlib
import json

from gateway.storage.database import Statement

# A waiting twin makes a new job needless, if it cannot start before this transaction commits.
# The row lock sees to that, because fetching skips locked jobs.
_DEFER = """
    SELECT procrastinate_defer_jobs_v1(ARRAY[
        (queue, task, 0, lock, NULL, args, NULL)::procrastinate_job_to_defer_v1])
    FROM (VALUES (?::text, ?::text, ?::text, ?::jsonb)) AS new (queue, task, lock, args)
    WHERE NOT EXISTS (
        SELECT FROM procrastinate_jobs AS twin WHERE status = 'todo'
        AND twin.lock = new.lock AND twin.queue_name = new.queue AND twin.args = new.args
        FOR SHARE SKIP LOCKED)"""

# A worker's own queues are named "ID@TASK".
_SHARE_ORPHANS = """
    UPDATE procrastinate_jobs SET status = 'todo', worker_id = NULL, queue_name = task_name
    WHERE id IN (
        SELECT id FROM procrastinate_jobs WHERE (status = 'doing' AND worker_id IS NULL)
        OR (status = 'todo' AND queue_name LIKE '%@' || task_name
            AND split_part(queue_name, '@', 1) NOT IN (SELECT id::text FROM procrastinate_workers))
        FOR UPDATE SKIP LOCKED)"""
_GIVE_UP = """
    UPDATE procrastinate_jobs SET status = 'todo', worker_id = NULL, queue_name = task_name
    WHERE (status = 'doing' AND worker_id = ? AND id <> ALL (?::bigint[]))
    OR (status = 'todo' AND queue_name = ? || '@' || task_name AND task_name <> ALL (?::text[]))"""
_OURS = "id = ? AND worker_id = ? AND status = 'doing'"
_RETRY = f"""
    SELECT procrastinate_retry_job_v2(id, now() + ? * interval '1 s', NULL, NULL, NULL)
    FROM procrastinate_jobs WHERE {_OURS} FOR UPDATE"""
_FETCH = """
    WITH RECURSIVE taken (job) AS (
        SELECT procrastinate_fetch_job_v2(?::varchar[], ?) UNION ALL
        SELECT procrastinate_fetch_job_v2(?::varchar[], ?) FROM taken WHERE (job).id IS NOT NULL)
    SELECT (job).id, (job).task_name, (job).args, (job).attempts FROM taken
    WHERE (job).id IS NOT NULL LIMIT ?"""

REGISTER = "SELECT worker_id FROM procrastinate_register_worker_v1()"
UNREGISTER = "SELECT procrastinate_unregister_worker_v1(?)"
HEARTBEAT = "UPDATE procrastinate_workers SET last_heartbeat = now() WHERE id = ? RETURNING 1"
SHARE_ORPHANS: Statement = (_SHARE_ORPHANS, ())


def task_of(kind: str) -> str:
    """Procrastinate names a channel after each queue, which leaves 40 bytes for "ID@TASK"."""
    name = kind.encode()
    return kind if len(name) <= 28 else hashlib.sha256(name).hexdigest()[:28]


def defer(task: str, key: str, detail: str, worker: int | None) -> Statement:
    """Adds a job, for any worker or for the one that is named."""
    queue = f"{worker}@{task}" if worker else task
    # jsonb cannot hold a NUL, but it can hold the JSON for one.
    args = json.dumps({"job": json.dumps([key, detail])})
    return _DEFER, (queue, task, json.dumps([task, key]), args)


def fetch(worker: int, tasks: list[str], most: int) -> Statement:
    """Takes up to `most` jobs of these tasks for a worker."""
    queues = [*tasks, *(f"{worker}@{task}" for task in tasks)]
    return _FETCH, (queues, worker, queues, worker, most)


def finish(worker: int, job: int) -> Statement:
    """Deletes a job, if it is still this worker's."""
    return f"DELETE FROM procrastinate_jobs WHERE {_OURS}", (job, worker)


def retry(worker: int, job: int, seconds: float) -> Statement:
    """Has a job run again after a pause, if it is still this worker's."""
    return _RETRY, (seconds, job, worker)


def give_up_all_but(worker: int, jobs: list[int], tasks: list[str]) -> Statement:
    """Frees every job of a worker's that it is neither running nor willing to run."""
    return _GIVE_UP, (worker, jobs, str(worker), tasks)


def prune(silent_seconds: float, grace_seconds: float) -> Statement:
    """Deletes the workers that have gone silent, unless the server has only just started."""
    sql = """
        SELECT procrastinate_prune_stalled_workers_v1(?)
        WHERE pg_postmaster_start_time() < now() - ? * interval '1 s'"""
    return sql, (float(silent_seconds), grace_seconds)
