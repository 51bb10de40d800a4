"""Which files of a folder are stored as its code. Git is the judge of what git ignores."""

import html
import json
import random
import subprocess

import pytest

from sparring.common.errors import InputError
from sparring.store.code_folder import select
from tests.store.test_code import write
from tests.support import program, sparring
from tests.support.counter import write_project

KEY = "-----BEGIN RSA PRIVATE KEY-----\nbWFkZSB1cCBrZXk=\n-----END RSA PRIVATE KEY-----\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "home"


def git(folder, *words):
    who = ["-c", "user.name=a", "-c", "user.email=a@b.invalid"]
    return subprocess.check_output([program("git"), *who, *words], cwd=folder, text=True)


def stored(folder):
    return set(select(folder, [], {}).files)


def not_ignored(folder):
    names = git(folder, "ls-files", "-z", "--others", "--cached", "--exclude-standard").split("\0")
    return {name for name in names if name and not name.rpartition("/")[2].startswith(".")}


def test_random_rules_in_every_place_are_obeyed_as_git_obeys_them(tmp_path, home):
    git(tmp_path, "init", "-q", "repo")
    folder, chance = tmp_path / "repo/a/p", random.Random(0)
    names = ["x.log", "y", "b/x.log", "b/y", "b/c/y", "b/c/z z", "c/b", "d/e/x.txt"]
    write(folder, dict.fromkeys([*names, "main.py"], ""))
    patterns = "*.log y /y b b/ c/ b/** **/c/y b/* */ *.* ? a/p/b p/y /a/*/c [xy]* d/**/*.txt e"
    patterns = [*patterns.split(), "z z", "y  ", "b/**/", "#y", "**/e/"]
    places = [home / ".config/git/ignore", tmp_path / "repo/.git/info/exclude"]
    places += [each / ".gitignore" for each in (*folder.parents[:2], folder, folder / "b")]
    compared = 0
    for _ in range(60):
        for place in places:
            rules = [chance.choice(["", "!"]) + each for each in chance.sample(patterns, 2)]
            write(place.parent, {place.name: "\n".join(rules)})
        if expected := not_ignored(folder):
            assert stored(folder) == expected, [place.read_text() for place in places]
            compared += 1
    assert compared > 30


@pytest.mark.parametrize("installed", [True, False])
def test_a_worktree_obeys_its_repository_and_the_users_settings(
    tmp_path, home, monkeypatch, installed
):
    git(tmp_path, "init", "-q", "repo")
    git(tmp_path / "repo", "commit", "-q", "--allow-empty", "-m", "first")
    git(tmp_path / "repo", "worktree", "add", "-q", "../tree")
    write(tmp_path, {"repo/.git/info/exclude": "one", "tree/.gitignore": "two", ".gitignore": "*"})
    included = f'[includeIf "gitdir:{tmp_path}/"]\n\tpath = more'
    more = '[Core]\n\texcludesFile = "~/my rules" ; mine'
    write(home, {".gitconfig": included, "more": more, "my rules": "three"})
    write(folder := tmp_path / "tree/p", dict.fromkeys(["one", "two", "three", "four"], ""))
    assert not_ignored(folder) == {"four"}
    if not installed:
        monkeypatch.setenv("PATH", "")
    assert stored(folder) == {"four"}


def test_a_file_that_git_tracks_ships_despite_a_rule_above(tmp_path):
    git(tmp_path, "init", "-q")
    write(tmp_path, {".gitignore": "*.csv\ntables/", "p/tables/prices.csv": "", "p/tables/b": ""})
    git(tmp_path, "add", "-f", "p/tables/prices.csv")
    assert stored(tmp_path / "p") == not_ignored(tmp_path / "p") == {"tables/prices.csv"}


@pytest.mark.parametrize("rule", ["scratch/", "*", "scratch/**", "/scratch/p/*"])
def test_a_project_in_an_ignored_folder_ships_less_what_other_rules_ignore(tmp_path, rule):
    git(tmp_path, "init", "-q")
    write(tmp_path, {".gitignore": f"*.mine\n{rule}"})
    write(folder := tmp_path / "scratch/p", {"a.py": "", "lib/b.py": "", "lib/c.mine": ""})
    selection = select(folder, [], {})
    assert set(selection.files) == {"a.py", "lib/b.py"}
    assert f"{tmp_path / '.gitignore'} ignores all of" in next(selection.warnings())
    write(folder, {".gitignore": "*"})
    with pytest.raises(InputError, match="ignores every file"):
        stored(folder)


def test_links_are_followed_only_to_what_ships_itself(tmp_path):
    write(tmp_path, {"out/a": "", "p/lib/a": "", "p/.hidden/a": "", "p/junk/a": "", "p/k.p12": ""})
    write(folder := tmp_path / "p", {".gitignore": "junk/"})
    withheld = {"far": "../out", "lib/far": "../../out/a", "lost": "../nothing", "twice": "far/a"}
    withheld |= {"shy": ".hidden/a", "old": "junk/a", "alias": "k.p12"}
    for name, target in (withheld | {"near": "lib/a"}).items():
        (folder / name).symlink_to(target)
    (tmp_path / "door").symlink_to("p")
    selection = select(tmp_path / "door", [], {})
    assert set(selection.files) == {"lib/a", "near"}
    assert set(selection.withheld) == {*withheld, "k.p12"}


def test_credentials_stay_behind_and_their_look_alikes_ship(tmp_path, monkeypatch):
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "named"))
    monkeypatch.setenv("SIM_TOKEN", "madeup-token-0000")
    monkeypatch.setenv("SORT_KEY", "episode_return")
    names = "id_rsa prod.env secrets.yaml credentials a.pem tls.key secrets/db token.txt named pod"
    secret = dict.fromkeys(names.split(), "made up") | {
        "deploy": KEY,
        "notes.json": json.dumps({"k": KEY}),
        "project-1.json": json.dumps({"project_id": "p", "type": "service_account"}),
        "cloud.ini": "[default]\naws_secret_access_key = madeUp/madeUp+0000\n",
        "run.sh": "export T=madeup-token-0000",
    }
    names = "robot.xml prices.csv tokenizer.json tokens.txt keys.json secrets.py id_rsa.pub"
    plain = dict.fromkeys(names.split(), "episode_return") | {
        "ca.pem": "-----BEGIN CERTIFICATE-----\nbWFkZSB1cA==",
        "auth.py": 'A = "-----BEGIN PRIVATE KEY-----"\nB = {"type": "service_account"}',
        "s3.py": "client(\n    aws_secret_access_key=secret_from_the_vault,\n)",
    }
    write(tmp_path, secret | plain)
    selection = select(tmp_path, [], {"SIM_KEY_FILE": "pod"})
    assert (set(selection.files), set(selection.withheld)) == (set(plain), set(secret))


def test_check_says_what_is_stored_and_what_is_not(tmp_path):
    project = write_project(tmp_path / "p")
    write(project.parent, {".env": "", "id_rsa": "", "a.log": "", ".gitignore": "*.log"})
    said = sparring("check", project, "--json", cwd=tmp_path).stderr
    assert "stores 3 files" in said
    assert "counter.yaml, score.py, train.py" in said
    assert "left out, hidden: .env" in said
    assert f"ignored by {project.parent / '.gitignore'}: a.log" in said
    assert "warning: code: left out id_rsa, since" in said
    assert not (tmp_path / "store").exists()


def test_odd_patterns_mean_what_they_mean_to_git(tmp_path):
    git(tmp_path, "init", "-q")
    names = ["a1", "aB", "az", "a-", "a]", "a^", "a[", "a ", "é", "d/x", "d/e/x", "!n"]
    write(tmp_path, dict.fromkeys([*names, "9.41\u202fAM.png", "Icon\r", "main.py"], ""))
    patterns = r"a[[:digit:]] a[![:upper:]1] a[[:no:]] d\ a[z-a] a[ a[]-] a[\^] a[!]] d[/]x ?? d//x"
    patterns += r" a[--1] a[[] a[] **x d/**x ***/x d/** \!n ./a1 a[a-c-z] a[[:alpha:]-1] a[1-\]]"
    for pattern in [*patterns.split(), "a\\  ", " a1", "a1\t", "a1\r", "a1\raB", "#\x0ca1"]:
        (tmp_path / ".gitignore").write_bytes(f"{pattern}\n".encode())
        expected = {name.replace("\n", "\r") for name in not_ignored(tmp_path)}
        assert stored(tmp_path) == expected, pattern


def test_credentials_stay_behind_in_any_spelling_and_under_a_copys_name(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", password := 'made"up&<98')
    key = "madeUp/0" * 5
    names = "secrets.prod.yaml secrets.yaml.bak credentials.json~ id_rsa.old wandb_key.txt a.env.1"
    secret = dict.fromkeys([*names.split(), "credentials (1).json", "token copy.txt"], "") | {
        "quoted.sh": f'export AWS_SECRET_ACCESS_KEY="{key}"',
        "aligned.ini": f"aws_secret_access_key  =  {key}",
        "aws.json": json.dumps({"SecretAccessKey": key}),
        "aws.csv": f"Access key ID,Secret access key\nAKIAMADEUP,{key}",
        "db.yaml": f"password: {password}",
        "db.json": json.dumps(password).replace("&", "\\u0026"),
        "db.xml": html.escape(password),
        "setup.sh": "T=ghp_" + "madeUp0" * 5,
    }
    names = "secrets.py secrets_test.py secrets.example.yaml answer_key.txt secret_room.xml"
    source = "secret_access_key = s3_secret_from_the_vault()\ngithub_pat_from_the_environment_x = 1"
    plain = dict.fromkeys(names.split(), source) | {"README.md": "ghp_" + "x" * 36}
    write(tmp_path, secret | plain)
    for encoding in ("utf-16", "utf-16-be"):
        (tmp_path / encoding).write_text(password, encoding)
    assert stored(tmp_path) == set(plain)
