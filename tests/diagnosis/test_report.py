"""`dynacuda.doctor`. tests/cli/test_doctor.py has its judgement, through the command."""

import json


def test_it_is_what_the_command_prints(machine):
    machine.driver("12.9")
    machine.toolkit("usr/local/cuda", "12.4")
    command = "from dynacuda._cli import main; main(['doctor', '--json']); print('---'); main(['doctor'])"
    function = """
        import json, pickle, dynacuda
        report = pickle.loads(pickle.dumps(dynacuda.doctor()))
        assert report.ok and "numpy" not in sys.modules
        print(json.dumps(report, indent=2), "---", report, sep="\\n")
    """
    data, _, text = machine.run(command).partition("---")
    assert machine.run(function).partition("---")[0] == data
    assert json.loads(data)["libraries"]["nvrtc"]["version"] == "12.4" and "Problems" in text


def test_it_shows_this_process_and_chooses_no_default(machine):
    machine.toolkit("usr/local/cuda-12.4", "12.4")
    machine.toolkit("usr/local/cuda-13.0", "13.0")
    printed = machine.run("""
        import dynacuda
        configure(versions={"nvrtc": "12"})
        nvrtc.path
        configure(versions={"nvrtc": ">=12"})
        report = dynacuda.doctor()
        print(report["libraries"]["nvrtc"]["version"], report["settings"]["versions.nvrtc"]["value"])
        print(report["libraries"]["cublas"]["version"], cublas)
    """)
    assert printed.splitlines() == ["12.4 >=12", "13.0 <cublas library, not loaded yet>"]
