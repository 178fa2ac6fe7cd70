"""Steps of the file channel, and commands that see and change the same files."""

import hashlib
import io
import tarfile

from model.sequence import gather, same, step, when
from model.state import MAX_TRANSFER

TAR, FOLDER = 1, 1
SHOW = r"""find . -mindepth 1 -type d -printf '%P/\n' -o -type f -printf '%P=' -exec cat {} \; \
    -printf '\n'; printf '~='; cat ~/note 2>/dev/null; echo"""


def parents(path):
    return [path[:at] for at, character in enumerate(path) if character == "/"]


def is_folder(files, path):
    return path == "." or files.get(path, b"") is None


def is_file(files, path):
    return files.get(path) is not None


def beneath(files, path):
    return [name for name in files if path == "." or name.startswith(path + "/")]


def outside(path):
    return when(path.startswith(("../", "/")), "invalid_path")


def unreachable(files, path):
    return outside(path) | when(any(is_file(files, up) for up in parents(path)), "invalid_path")


def absent(files, path):
    return outside(path) or when(path != "." and path not in files, "file_not_found")


def unwritable(box):
    return when(box.state not in ("stopped", "running"), "invalid_state")


def unreadable(box):
    return when(box.evicted, "invalid_state")


def pick_path(run, box, known):
    if box.files and run.chance(known):
        return run.pick(*sorted(box.files))
    if run.chance(0.06):
        return run.pick("../out", "/etc/hostname")
    return "/".join(run.pick("a", "b", "c d", "é") for _ in range(run.pick(1, 1, 2, 2, 3)))


def spelled(run, path):
    return path if path.startswith(("/", ".")) or run.chance(0.8) else "/workspace/" + path


def pick_data(run):
    size = run.pick(0, 1, 7, 7, 30, 30, 30, MAX_TRANSFER, MAX_TRANSFER + 1)
    return run.random.randbytes(size).hex()[:size].encode()


def pick_filled(run):
    return run.pick_box(lambda box: box.files)


def describe(entry):
    return entry.path, None if entry.type == FOLDER else entry.size


def described(files, path):
    return path, None if is_folder(files, path) else len(files[path])


def unpack(answers):
    with tarfile.open(fileobj=io.BytesIO(b"".join(one.data for one in answers))) as archive:
        return {member.name: None if member.isdir() else archive.extractfile(member).read()
                for member in archive}


def write(run, appends):
    box = run.pick_box()
    path, data, files = pick_path(run, box, 0.3), pick_data(run), box.files
    refusals = (unwritable(box) | unreachable(files, path)
                | when(is_folder(files, path), "invalid_path")
                | when(len(data) > MAX_TRANSFER, "transfer_too_large"))
    call = {"path": spelled(run, path), "append": appends, "data": data}
    entry = run.call_on(box, refusals, put=call)[-1].entry
    files.update(dict.fromkeys(parents(path)))
    files[path] = (files.get(path, b"") if appends else b"") + data
    run.record(box.tenant, run.name)
    same((describe(entry), entry.sha256),
         (described(files, path), hashlib.sha256(data).hexdigest()))


@step(9)
def put(run):
    write(run, False)


@step(4)
def append(run):
    write(run, True)


@step(5)
def get(run):
    box = pick_filled(run)
    path, offset, length = pick_path(run, box, 0.8), run.pick(0, 0, 3, 5000), run.pick(0, 0, 1, 9)
    data = (box.files.get(path) or b"")[offset:][:length or None]
    refusals = (unreadable(box) | absent(box.files, path)
                | when(is_folder(box.files, path), "invalid_path")
                | when(len(data) > MAX_TRANSFER, "transfer_too_large"))
    answers = run.call_on(box, refusals,
                          get={"path": spelled(run, path), "offset": offset, "length": length})
    run.record(box.tenant, "get")
    same(b"".join(answer.data for answer in answers), data)
    same(answers[-1].entry.sha256, hashlib.sha256(data).hexdigest())


@step(2)
def stat(run):
    box = pick_filled(run)
    path = pick_path(run, box, 0.6)
    answers = run.call_on(box, unreadable(box) | absent(box.files, path), stat=spelled(run, path))
    run.record(box.tenant, "stat")
    same(describe(answers[-1].entry), described(box.files, path))


@step(3)
def list_files(run):
    box = pick_filled(run)
    path, depth, files = run.pick(".", pick_path(run, box, 0.7)), run.pick(1, 2, 9), box.files
    refusals = unreadable(box) | absent(files, path) | when(is_file(files, path), "invalid_path")
    answers = run.call_on(box, refusals, list_files={"path": path, "depth": depth})
    run.record(box.tenant, "list")
    depth += 0 if path == "." else path.count("/") + 1
    names = sorted(beneath(files, path), key=lambda name: name.split("/"))
    same([describe(entry) for entry in gather(answers, "entries")],
         [described(files, name) for name in names if name.count("/") < depth])


@step(3)
def mkdir(run):
    box = run.pick_box()
    path, files = pick_path(run, box, 0.3), box.files
    refusals = (unwritable(box) | unreachable(files, path)
                | when(is_file(files, path), "invalid_path"))
    entry = run.call_on(box, refusals, mkdir=spelled(run, path))[-1].entry
    files.update(dict.fromkeys([*parents(path), path]))
    run.record(box.tenant, "mkdir")
    same(describe(entry), (path, None))


@step(5)
def move(run):
    box = pick_filled(run)
    path, to, files = pick_path(run, box, 0.85), pick_path(run, box, 0.25), box.files
    in_the_way = to != path and to in files and (
        is_folder(files, to) != is_folder(files, path) or beneath(files, to))
    refusals = (unwritable(box) | absent(files, path) | unreachable(files, to)
                | when(in_the_way, "invalid_path") | when(path in parents(to), "invalid_argument"))
    entry = run.call_on(box, refusals, move={"path": path, "to": spelled(run, to)})[-1].entry
    moved = {to + name[len(path):]: files.pop(name) for name in [path, *beneath(files, path)]}
    files.update({**dict.fromkeys(parents(to)), **moved})
    run.record(box.tenant, "move")
    same(describe(entry), described(files, to))


@step(3)
def remove(run):
    box = pick_filled(run)
    path, recursive, files = pick_path(run, box, 0.75), run.chance(0.4), box.files
    refusals = (unwritable(box) | absent(files, path)
                | when(beneath(files, path) and not recursive, "invalid_path"))
    run.call_on(box, refusals, remove={"path": spelled(run, path), "recursive": recursive})
    for name in [path, *beneath(files, path)]:
        del files[name]
    run.record(box.tenant, "remove")


def check_export(run, box):
    same(unpack(run.call_on(box, unreadable(box), export={"format": TAR})), box.files)
    run.record(box.tenant, "export")


@step(3)
def export(run):
    check_export(run, pick_filled(run))


def execute(run, box, script, *arguments, **fields):
    argv = ["sh", "-c", script, "sh", *arguments]
    answers = run.call_on(box, unwritable(box), exec={"argv": argv, **fields})
    box.state = "running"
    run.record(box.tenant, "exec")
    return answers


@step(3)
def command_reads(run):
    box = pick_filled(run)
    lines = b"".join(answer.output.data for answer in execute(run, box, SHOW)).splitlines()
    same(sorted(lines), sorted(name.encode() + (b"/" if data is None else b"=" + data)
                               for name, data in {**box.files, "~": box.home}.items()))


@step(3)
def command_writes(run):
    box, path, text = run.pick_box(), run.pick("a", "b", "é"), run.random.randbytes(4).hex()
    answers = execute(run, box, 'printf $2 >>~/note; printf $2 >>"$1" || exit 7', path, text)
    box.home += text.encode()
    same(answers[-1].command.exit.exit_code, 7 if is_folder(box.files, path) else 0)
    if not is_folder(box.files, path):
        box.files[path] = box.files.get(path, b"") + text.encode()


@step(2)
def background(run):
    box = run.pick_box()
    box.sleepers.append(execute(run, box, "exec sleep infinity", background=True)[-1].command.id)


@step(3)
def kill(run):
    box = run.pick_box(lambda box: box.sleepers)
    if box.sleepers and box.state == "running":
        run.call_on(box, kill={"command": box.sleepers[0]})
        answers = run.call_on(box, wait={"command": box.sleepers.pop(0)})
        run.record(box.tenant, "kill")
        same(answers[-1].command.exit.exit_code, 137)


@step(1)
def during_a_command(run):
    """Root's foreground command holds the slot, from its first output to the end of its input."""
    box = run.pick_box()
    if unwritable(box):
        return
    call = run.pick({"stat": "."}, {"mkdir": "busy"}, {"exec": {"argv": ["true"]}})
    run.lines.append(f"root runs a command in {box.id} during the next call")
    with run.client_of("root") as holder:
        holder.send(sandbox=box.id, exec={"argv": ["sh", "-c", "echo; cat"], "open_input": True})
        while not holder.receive().output.data:
            pass
        box.state = "running"
        run.record(box.tenant, "exec")
        try:
            run.call_on(box, {"busy"}, **call)
        finally:
            same(holder.call(chunk={"end": True}).command.exit.exit_code, 0)
