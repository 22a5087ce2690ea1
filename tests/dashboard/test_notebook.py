"""Progress bars, as a real Jupyter kernel sends them."""

from jupyter_client.manager import start_new_kernel

CELL = """
import os, time, aiomr

class Gated(aiomr.Job):
    reduce = aiomr.Sum
    def map(self, offset, line):
        while not os.path.exists("go"):
            time.sleep(0.02)
        return [("a", 1)] * 100_000

Gated.__name__ = "<i>Gated</i>"
"""
RUNS = [
    "aiomr.run(Gated(), [(0, 'a')], slots=1)",
    "async with aiomr.connect(slots=1) as client: await client.run(Gated(), [(0, 'a')])",
]


def test_bars_appear_in_their_cell_and_end_with_the_diagnosis(tmp_path, monkeypatch):
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, kernel = start_new_kernel(startup_timeout=120, cwd=tmp_path)
    try:
        for run in RUNS:
            shown = []

            def receive(message, shown=shown):
                if message["msg_type"] in ("display_data", "update_display_data"):
                    shown.append(message)
                    (tmp_path / "go").touch()

            reply = kernel.execute_interactive(CELL + run, output_hook=receive, timeout=120)
            assert reply["content"]["status"] == "ok", reply["content"]
            assert [message["msg_type"] for message in shown].count("display_data") == 1
            assert len({message["content"]["transient"]["display_id"] for message in shown}) == 1
            first, last = (shown[at]["content"]["data"]["text/html"] for at in (0, -1))
            assert "&lt;i&gt;Gated&lt;/i&gt;</b> running" in first and "0 of 1 tasks" in first
            assert "succeeded" in last and last.count('<progress value="1.000"') == 2
            assert "A combiner could cut that to 1 or fewer" in last
            (tmp_path / "go").unlink()
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
