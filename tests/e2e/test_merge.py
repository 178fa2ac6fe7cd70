"""--out to a folder that somebody may be working in."""

import os
import subprocess
import tarfile

import pytest
from harness import PATIENCE, output
from test_export import drop
from test_import import SAMPLE, contents, on_host, shell


def run_while(caller, job, meanwhile):
    """Runs `job` on a copy of the folder `work`, after `meanwhile` has run in the folder itself."""
    process = caller.start_sh(f"echo ready; read; {job}", "--in", "work", "--out", "work",
                              stdin=subprocess.PIPE)
    shell(caller, f"cd work; {meanwhile}")
    stdout, stderr = process.communicate("\n", timeout=PATIENCE)
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def run(caller, job):
    return caller.sh(job, "--in", "work", "--out", "work")


def work(caller):
    return contents(on_host(caller, "work"))


def skipped(caller, name="work.skipped.tar.gz"):
    with tarfile.open(caller.folder / name) as archive:
        return {info.name: info.linkname if info.issym() else archive.extractfile(info).read()
                for info in archive if not info.isdir()}


def test_a_repository_shows_only_the_jobs_changes(caller):
    shell(caller, SAMPLE + """git init -q; git add .
          git -c user.name=a -c user.email=a@b commit -qm first""")
    tree = caller.folder / "tree"
    untouched = [tree / name for name in ("run.sh", "python", "src/two", ".git/config")]
    before = [path.lstat().st_ctime_ns for path in untouched]
    result = caller.sh("git status >/dev/null; echo more >>src/numbers; touch new; rm sparse",
                       "--in", ".", "--out", ".", cwd=tree)
    assert (output(result), result.stderr) == ("", "")
    assert shell(caller, "git -C tree status --porcelain") == " M src/numbers\n?? new\n"
    assert [path.lstat().st_ctime_ns for path in untouched] == before
    assert os.listdir(caller.folder) == ["tree"]


def test_a_missing_folder_is_made(member):
    output(member.sh("echo 1 >a", "--out", "new/deeper.tar/"))
    assert contents(on_host(member, "new")) == {"deeper.tar/a": "1\n"}


def test_an_edit_just_before_the_run_is_no_conflict(member):
    shell(member, """mkdir work; for n in {1..10}; do
          echo host >work/a; cubby run --in work --out work -- sed -i s/host/job/ a
          grep -q job work/a; done""")
    assert os.listdir(member.folder) == ["work"]


def test_files_are_replaced_and_never_written_in_place(member):
    member.write({"work/a": "old", "work/same-size": "x" * 500_000 + "old", "work/mode": ""})
    with open(member.folder / "work/a") as reader:
        result = run(member, "printf new >a; sed -i s/old/new/ same-size; chmod 755 mode")
        assert (output(result), result.stderr, reader.read()) == ("", "", "old")
    assert (member.folder / "work/a").read_text() == "new"
    assert (member.folder / "work/same-size").read_text() == "x" * 500_000 + "new"
    assert on_host(member, "work")["mode"][0] == "-rwxr-xr-x"


def test_under_sudo_a_replaced_file_keeps_its_owner(root, member):
    member.write({"work/a": "old"})
    output(root.sh("echo new >a", "--out", member.folder / "work"))
    path = member.folder / "work/a"
    assert (path.read_text(), path.stat().st_uid) == ("new\n", member.uid)


def test_what_changed_on_the_host_is_kept_and_the_jobs_version_saved(member):
    start = "x" * 500_000
    member.write({"work/both": "", "work/agreed": "", "work/job": "", "work/long": start + "old",
                  "work/backdated": ""})
    result = run_while(
        member, "echo job | tee both job created backdated; echo same >agreed; "
        "sed -i s/old/job/ long; exit 3",
        "echo host | tee both created own backdated; echo same >agreed; sed -i s/old/own/ long; "
        "touch -d 2001-01-01 backdated")
    assert result.returncode == 3
    found = work(member)
    assert found.pop("long") and (member.folder / "work/long").read_text() == start + "own"
    assert found == {"both": "host\n", "created": "host\n", "own": "host\n", "job": "job\n",
                     "backdated": "host\n", "agreed": "same\n"}
    assert skipped(member) == {"both": b"job\n", "created": b"job\n", "backdated": b"job\n",
                               "long": start.encode() + b"job"}
    for name in ("'both'", "'created'", "'long'", "work.skipped.tar.gz"):
        assert name in result.stderr
    assert "agreed" not in result.stderr


def test_an_older_archive_of_skipped_files_stays(member):
    member.write({"work/a": "", "work.skipped.tar.gz": "older"})
    result = member.sh("echo new >.bashrc", "--out", ".", cwd=member.folder / "work")
    output(result)
    assert "work.skipped-2.tar.gz" in result.stderr
    assert (member.folder / "work.skipped.tar.gz").read_text() == "older"
    assert skipped(member, "work.skipped-2.tar.gz") == {".bashrc": b"new\n"}


def test_files_that_run_unasked_are_not_written(member):
    shell(member, "git init -q work")
    before = on_host(member, "work")
    result = run(member, """echo job | tee .git/hooks/pre-commit .profile; echo job >.git/config
                 ln -s elsewhere .config; mkdir -p sub/.git/hooks other; echo job >other/.git
                 echo job >sub/.git/hooks/post-merge""")
    output(result)
    after = on_host(member, "work")
    assert {path for path in after if after[path] != before.get(path)} == {
        "sub", "sub/.git", "other"}
    assert set(skipped(member)) == {".git/hooks/pre-commit", ".profile", ".git/config", ".config",
                                    "other/.git", "sub/.git/hooks/post-merge"}
    assert "'.git/hooks/pre-commit'" in result.stderr


def test_nothing_is_written_through_a_link_or_a_mount(member, mount):
    member.write({"work-outside/canary": "canary", "work/mounted/covered": ""})
    shell(member, """cd work; ln -s ../work-outside folder; ln -s ../work-outside/canary file
          ln -s ../work-outside/new dangling; ln ../work-outside/canary hard; ln -s real inside
          mkdir real; mkfifo fifo""")
    outside = member.folder / "work-outside"
    mount("--bind", outside, member.folder / "work/mounted")
    before = on_host(member, outside), outside.stat().st_ctime_ns
    output(member.sh("""mkdir -m 777 folder mounted inside
        echo job | tee {folder,mounted,inside}/canary file dangling hard fifo""", "--out", "work"))
    assert (on_host(member, outside), outside.stat().st_ctime_ns) == before
    assert set(skipped(member)) == {"folder/canary", "mounted/canary", "inside/canary", "fifo"}
    for name in ("file", "dangling", "hard"):
        assert (member.folder / "work" / name).read_text() == "job\n"


def test_a_file_and_a_folder_do_not_replace_each_other(member):
    member.write({"work/file": "host", "work/folder/a": "host", "work/linked/a": "host"})
    output(run(member, """rm -r *; mkdir file; echo 1 >file/a; echo 2 >folder
                          ln -s /etc linked"""))
    assert work(member) == {"file": "host", "folder/a": "host", "linked/a": "host"}
    assert skipped(member) == {"file/a": b"1\n", "folder": b"2\n", "linked": "/etc"}


def test_a_read_only_folder_on_the_host(member):
    member.write({"work/shut/same": "", "work/shut/changed": ""})
    (member.folder / "work/shut").chmod(0o555)
    output(run(member, "chmod 755 shut; echo 1 | tee shut/changed shut/new"))
    assert work(member) == {"shut/same": "", "shut/changed": ""}
    assert skipped(member) == {"shut/changed": b"1\n", "shut/new": b"1\n"}


def test_hard_links_do_not_conflict_with_each_other(member):
    shell(member, "mkdir work; cd work; echo old | tee a x; ln a b; ln a c; ln x z")
    result = run(member, "echo new >a; ln x y; rm z; echo own >z")
    output(result)
    assert result.stderr == ""
    assert work(member) == {**dict.fromkeys("abc", "new\n"), "x": "old\n", "y": "old\n",
                            "z": "own\n"}
    assert (member.folder / "work/a").stat().st_nlink == 3


def test_skipped_hard_links_are_saved_once(member):
    member.write({"work/first": ""})
    result = run_while(member, """echo job >first; ln first second; head -c 1M /dev/urandom >a
                       for n in {1..30}; do mkdir d$n; ln a d$n/.bashrc; done""",
                       "echo host >first")
    output(result)
    saved = skipped(member)
    assert saved["second"] == b"job\n" and set(work(member)) == {"a", "first"}
    assert saved["d30/.bashrc"] == (member.folder / "work/a").read_bytes()
    assert (member.folder / "work.skipped.tar.gz").stat().st_size < 2 << 20
    assert "32 in all" in result.stderr


@pytest.mark.parametrize("conflict", [False, True])
def test_the_folder_above_must_be_writable_only_for_what_is_skipped(member, conflict):
    member.write({"work/a": ""})
    member.folder.chmod(0o555)
    result = run(member, "echo job >a" + "; touch .bashrc" * conflict)
    if conflict:
        drop(member, result, "denied", "skipped")
    else:
        output(result)
    assert work(member) == {"a": "job\n"}
