"""Sandboxes that run into their own small limits, and the server that the online ones reach."""

import asyncio
import contextlib
import threading
import uuid

PORT = 7099  # As in policy.yaml.
GREETING = "hello\n"

# Each takes one more of something until that fails, and then holds what it has for a while.
SCRIPT = """
import errno, os, socket, time
held = []
try:
    for n in range({most}):
        {take}
except OSError as error:
    print(errno.errorcode.get(error.errno, "timeout"), flush=True)
time.sleep(2)
"""
CONNECT = f"held.append(socket.create_connection(('192.0.0.1', {PORT}), 5))"
# The most that it tries to take, how it takes one, and the endings that show it met a limit.
GREEDS = {
    "processes": (100, "os.fork() or os.execlp('sleep', 'sleep', '3')", ["EAGAIN"]),
    "memory": (100, "held.append(b'x' * (1 << 20))", ["out_of_memory"]),
    "disk": (100, "open('big', 'ab', 0).write(bytes(1 << 20))", ["ENOSPC"]),
    "inodes": (10_000, "open(str(n), 'w').close()", ["ENOSPC"]),
    "descriptors": (1 << 21, "os.dup(0)", ["EMFILE"]),
    "connections": (5000, CONNECT, ["EMFILE", "ECONNREFUSED", "timeout", "out_of_memory"]),
}


def misbehave(client, greed):
    """Returns how it was stopped."""
    most, take, endings = GREEDS[greed]
    box = client.create("noisy", uuid.uuid4().hex)
    try:
        script = SCRIPT.format(most=most, take=take)
        reason, _, printed = result = client.exec(box, ["python3", "-Sc", script])
        ending = printed.strip() if reason == "exited" else reason
        assert ending in endings, result
        return ending
    finally:
        client.destroy(box)


def start_server():
    """On the rig's own loopback. It greets, and keeps each connection until its client goes."""
    async def greet(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            writer.write(GREETING.encode())
            await reader.read()
    loop = asyncio.new_event_loop()
    loop.run_until_complete(asyncio.start_server(greet, "127.0.0.1", PORT, backlog=1024))
    threading.Thread(target=loop.run_forever, daemon=True).start()
