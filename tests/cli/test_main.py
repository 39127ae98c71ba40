from support.running import hlo


def test_every_subcommand_loads():
    listed = hlo("--help").stdout.partition("Commands:\n")[2].splitlines()
    assert [line.split()[0] for line in listed] == (
        "run print convert verify opt extract reduce bisect precision diverge activations ls diff "
        "stats memory collectives lint view compile inline-tables".split()
    )


def test_misspelt_subcommand():
    done = hlo("verfy", "a.hlo")
    assert done.exit_code == 2
    assert "did you mean 'verify'" in done.stderr
