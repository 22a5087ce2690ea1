"""What a task starts lives as long as its task process, and no longer."""

import psutil
import pytest

from tests.cluster import aiomr, is_gone, rows, wait_until, write_job

ESCAPES = """
    import os, subprocess, time

    def escape():
        yield subprocess.Popen(["sleep", "600"], start_new_session=True).pid
        daemon = "sleep 600 >/dev/null 2>&1 & echo $!"
        yield int(subprocess.check_output(["sh", "-c", daemon], start_new_session=True, env={}))

    class J(Job):
        def map(self, offset, line):
            for pid in escape():
                print("escaped", pid)
            ENDING
    """


def escaped(log):
    return [int(line.split()[-1]) for line in log.splitlines() if "escaped" in line]


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("os._exit(3)", 1)])
def test_processes_in_other_sessions_end_with_an_embedded_job(tmp_path, ending, status):
    job = write_job(tmp_path, ESCAPES.replace("ENDING", ending))
    pids = escaped(aiomr("submit", job, "-", "--local", input="x\n", expect=status).stderr)
    assert len(pids) >= 2 and not any(map(psutil.pid_exists, pids))


def test_a_daemon_outlives_another_job_and_ends_with_its_own(shared_cluster, tmp_path):
    job = write_job(tmp_path, ESCAPES.replace("ENDING", "time.sleep(600)"))
    client = shared_cluster.submit_in_background(job, job, "--no-speculation")
    client.wait_for(r"escaped \d+\n", 2)
    daemons = [psutil.Process(pid) for pid in escaped(client.log)]
    other = write_job(tmp_path, ESCAPES.replace("ENDING", "pass"), "other.py")
    pids = escaped(shared_cluster.run("submit", other, "-", input="x\n").stderr)
    wait_until(lambda: not any(map(psutil.pid_exists, pids)), "the other job's processes to end")
    assert len(pids) == 2 and not any(map(is_gone, daemons))
    client.popen.terminate()
    wait_until(lambda: all(map(is_gone, daemons)), "the cancelled job's processes to end")


def test_a_task_meets_no_orphans_and_leaves_no_zombies(shared_cluster, tmp_path):
    job = write_job(
        tmp_path,
        """
        import os, psutil, subprocess, time
        class J(Job):
            def map(self, offset, line):
                orphan = int(subprocess.check_output("true & echo $!", shell=True))
                while psutil.pid_exists(orphan):
                    time.sleep(0.01)
                yield "children", len(psutil.Process().children())
        """,
    )
    assert rows(shared_cluster.run("submit", job, "-", input="x\n").stdout) == [["children", "0"]]
