"""Which files an environment's code may read, and which only lie beside it."""

import pytest

from sparring.loop.reached_files import reached

BESIDE = (
    "README.md recipe.yaml config.yaml results.csv demand_1.csv sim.log train.py prices.py "
    "fast.cpython-311.so maps/a.txt maps/run_1.txt kit/__init__.py kit/tools.py kit/plot.py"
)


def found(code, others=None):
    texts = dict.fromkeys(BESIDE.split(), "") | (others or {}) | {"stall.py": code}
    return reached({name: (text.encode(), False) for name, text in texts.items()}, "stall:Stall")


@pytest.mark.parametrize(
    ("code", "names"),
    [
        ('"""See README.md."""\ntrain = 1  # as in results.csv', ""),
        ("open(HERE / 'config.yaml')", "config.yaml"),
        ("def f():\n import prices, fast", "prices.py fast.cpython-311.so"),
        ("from kit import tools", "kit/__init__.py kit/tools.py"),
        ("import_module('prices')", "prices.py"),
        ("import_module(f'kit.{name}')", "kit/__init__.py kit/tools.py kit/plot.py"),
        ("system('python train.py --fast')", "train.py fast.cpython-311.so"),
        ("open(f'{HERE}/demand_{n}.csv')", "demand_1.csv"),
        ("open('demand_%d.csv' % n)", "demand_1.csv"),
        ("open('demand_{:d}.csv'.format(n))", "demand_1.csv"),
        ("open(name + '.csv')", "demand_1.csv results.csv"),
        ("listdir('maps')", "maps/a.txt maps/run_1.txt"),
        ("glob('maps/*'); open(f'maps/run_{n}.txt', mode='w')", "maps/a.txt"),
        ("glob('*.csv'); table.to_csv('results.csv')", "demand_1.csv"),
        ("self.log = HERE / 'sim.log'\nself.log.open('a')", ""),
        ("logging.basicConfig(filename='sim.log'); Path('results.csv').write_text(x)", ""),
        ("open('results.csv'); open('results.csv', 'w')", "results.csv"),
        ("FEES = 'config.yaml'\nopen(FEES, 'x'); load(FEES)", "config.yaml"),
        pytest.param("import prices\nforce = a" + " + a" * 1200, "prices.py", id="long formula"),
        ("print 'config.yaml'", "config.yaml"),
    ],
)
def test_code_reaches_what_it_may_read(code, names):
    assert set(found(code)) == {"stall.py", *names.split()}


def test_a_data_file_may_name_others():
    others = {"my robot.xml": "<include file='parts/leg.xml'/>", "parts/leg.xml": "", "old.xml": ""}
    assert set(found("load('my robot.xml')", others)) == {"stall.py", *others} - {"old.xml"}


def test_only_what_a_program_does_tells_it_from_another():
    assert found("fee = 1") == found('"""A stall."""\n\nfee=(1)  # Euros.') != found("fee = 2")
