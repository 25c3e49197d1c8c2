import io
import os
import sys

from raypipe.cli.terminal import Terminal


def test_chatter_goes_to_the_log_and_only_for_the_duration(tmp_path, capfd):
    terminal = Terminal(sys.stderr, results=sys.stdout)
    with terminal.capture_output(tmp_path / "ray.log"):
        print("from Python")
        print("a warning", file=sys.stderr)
        os.write(2, b"from C++\n")
        terminal.info("for the user")
        terminal.warn("mind")
        terminal.result("a score")
    os.write(2, b"afterwards\n")
    assert capfd.readouterr() == ("a score\n", "for the user\nWarning: mind\nafterwards\n")
    assert (tmp_path / "ray.log").read_text() == "from Python\na warning\nfrom C++\n"


def test_a_log_gets_a_plain_line_now_and_then():
    stream = io.StringIO()
    terminal = Terminal(stream)
    for step in range(100):
        terminal.progress(step, 100, f"step {step}")
    assert stream.getvalue() == "step 0\n"


def test_users_text_stays_text():
    stream = io.StringIO()
    Terminal(stream).info("[bold]shop[/] :smile: \x1b[2J")
    assert stream.getvalue() == "[bold]shop[/] :smile: \\x1b[2J\n"


def test_a_stream_with_a_narrow_encoding_fails_nothing():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    Terminal(stream).info("R² of Zürich")
    assert stream.buffer.getvalue() == b"R? of Z?rich\n"
