"""Random valid policies, in each spelling that the compiler takes, and YAML as editors read it."""

import json
import re

import yaml

TEXTS = ["", "plain", "no", "On", "null", "~", "007", "1e3", "0x1F", "1_000", "2026-01-02", "1:30",
         "a: b", "# c", "- d", " e ", "*f", "<<", "it's", 'say "hi"\\', "two\nlines\n", "tab\t",
         "\x1b[2J\x7f\x85\x9b", "é\u2028\ufeff\uffff😀", "{[,]}", "10m", "?"]
NAMES = ["a", "B.2", "c-d", "_e", "10", "1e3", "true", "null", "2GiB", "x" * 63]


class Editor(yaml.CSafeLoader):
    """YAML 1.2, which has no dates or merge keys. Keys are text, as in JSON."""
    yaml_implicit_resolvers = {}

    def construct_mapping(self, node, deep=False):
        self.flatten_mapping(node)
        for key, _ in node.value:
            key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


for tag, pattern in (("null", "|~|null|Null|NULL"), ("bool", "true|True|TRUE|false|False|FALSE"),
                     ("int", r"[-+]?[0-9]+|0x[0-9a-fA-F]+"),
                     ("float", r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")):
    Editor.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{pattern})\Z"), None)
Editor.add_constructor("tag:yaml.org,2002:int",
                       lambda _, node: int(node.value, 16 if "x" in node.value else 10))


class MergingEditor(Editor):
    pass


MergingEditor.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile(r"<<\Z"), None)


def readings(text):
    return [yaml.load(text, loader) for loader in (Editor, MergingEditor)]


class Writer:
    """Writes policies in flow style. `folder` exists, and is not root's."""

    def __init__(self, random, folder):
        self.random, self.folder, self.pick = random, folder, random.choice

    def some(self, items, least=0):
        return self.random.sample(items, self.random.randint(least, min(len(items), 8)))

    def scalar(self, *texts):
        text = str(self.pick(texts))
        if re.fullmatch(r"[\w./]+", text) and text != "null" and self.pick([True, True, False]):
            return text
        return re.sub("[\x7f-\x9f\u2028\ufeff\uffff]", lambda c: f"\\u{ord(c[0]):04x}",
                      json.dumps(text, ensure_ascii=False))

    def any_case(self, *texts):
        return self.scalar("".join(self.pick([c.lower(), c.upper()]) for c in self.pick(texts)))

    def boolean(self):
        return self.any_case("true", "false", "yes", "no", "on", "off")

    def size(self):
        return self.any_case("512MiB", "300Mi", "1.5 GB", ".25g", "268435457", "200000 kB ", "1.T")

    def duration(self):
        return self.any_case("90s", "90", "1.5", "1h30m", "1 h 5 min", "500ms", "2d", "1m1sec")

    def list(self, entries):
        return f"[{', '.join(entries)}]" if entries else self.pick(["[]", "~"])

    def texts(self, *texts, least=0):
        return self.list([self.scalar(text) for text in self.some(texts, least)])

    def map(self, required, **optional):
        pairs = [*required.items(), *(pair for pair in optional.items() if self.pick([0, 1]))]
        self.random.shuffle(pairs)
        lines = [f"{'? ' * (len(key) > 999)}{key}: {value}" for key, value in pairs]
        if lines and self.pick([0, 0, 1]):
            merged = f"{{{', '.join(lines[::2])}}}"
            lines = [f"<<: {self.pick([merged, f'[{merged}, {{}}]'])}", *lines[1::2]]
        return f"{{{', '.join(lines)}}}" if lines else self.pick(["{}", "null"])

    def named(self, names, make):
        return self.map({self.scalar(name): make() for name in names})

    def network(self):
        names = ["*", "*:443", "Example.COM.", "*.example.org", "db.example.net:5432", "no",
                 *(f"h{n}.example.com" for n in range(4))]
        ranges = ["10.20.0.0/16", "10.0.0.1", "fd00::/8", "::/0", "0.0.0.0/0", "::ffff:a01:0/112"]
        return self.map({}, allow=self.texts(*names), deny=self.texts(*names),
                        allow_cidrs=self.texts(*ranges), deny_cidrs=self.texts(*ranges),
                        host_ports=self.texts(1, "080", 65535),
                        bandwidth=self.scalar("9Mbit", "8008 BITS/s", "1.5Gbps",
                                              "2MiB/s", "1TBit"))

    def spec(self):
        storage = self.pick([{"storage": "memory"}, {"disk": self.pick(["1MiB", "9.9M"])}])
        return self.map(
            storage, cpu=self.scalar(1, 0.5, ".0096", "4095.999", "2."),
            memory=self.scalar("16MiB", "33333333") if "storage" in storage else self.size(),
            pids=self.scalar(1, "0512", 4194304), warm=self.scalar(0, 256),
            retention=self.pick(["0", self.duration()]), network=self.network(),
            **{self.pick(["lifetime", "max_lifetime"]): self.duration()},
            **{key: self.duration() for key in ("command_timeout", "idle_timeout")},
            **{key: self.size() for key in ("max_transfer", "max_import", "max_export")},
            **{key: self.boolean() for key in ("audit_arguments", "public_ports")})

    def environment(self):
        return self.map(self.pick([{}, {"image": "host"}, {"image": self.scalar(*NAMES),
                                                           "writable_root": self.boolean()}]),
                        user=self.scalar("root", "true", "a.b"), workdir=self.scalar("/w/", "/a b"))

    def mount(self, target, names):
        if self.pick([0, 1]):
            return self.map({"folder": self.scalar(*names), "target": target},
                            writable=self.boolean())
        return self.map({"credential": self.scalar(*NAMES), "bucket": self.scalar("b", 2026),
                         "target": target},
                        prefix=self.scalar("", "/", 2026, "/a b/c"), writable=self.boolean())

    def tool_rule(self):
        tool, match = self.pick([
            ("*", {"path": '"**/*.key"'}), ("open_port", {"port": self.scalar(80)}),
            ("exec", {"command": '"ls *"', "program": self.scalar("true"), "directory": "/w"})])
        return self.map({"tool": self.scalar(tool), "action": self.scalar("allow", "ask", "deny")},
                        match=self.map(match))

    def variable(self):
        return self.pick([self.scalar(*TEXTS),
                          self.map({"default": self.scalar(*TEXTS)}, configurable=self.boolean())])

    def template(self, names):
        rules = [self.map({"path": self.scalar("logs/**", "/tmp/*", 1),
                           "allow": self.texts("read", "write", "append", "remove", "read")},
                          max_size=self.size()) for _ in self.some(range(2))]
        return self.map(
            {"spec": self.scalar(*names), "environment": self.scalar(*names)},
            description=self.scalar(*TEXTS), skills=self.texts(*names),
            env=self.named(self.some(["TZ", "no", "a.b", "-", "default", "V" * 1100]),
                           self.variable),
            layout=self.texts("in/", "a/b c", 2026), read_only=self.texts("in", "yes"),
            file_roots=self.texts("workspace", "tmp", least=1), file_rules=self.list(rules),
            concurrency=self.scalar("exclusive", "parallel"),
            mounts=self.list([self.mount(f"/m{n}/", names) for n in self.some(range(3))]),
            app=self.map({"port": self.scalar(8080), "command": self.texts(*TEXTS[1:], least=1)}),
            tools=self.list([self.tool_rule() for _ in self.some(range(3))]),
            approval_timeout=self.any_case("1ms", "24h"))

    def tenant(self, names):
        grants = ("specs", "environments", "templates", "host_folders", "skills")
        return self.map({}, users=self.texts("nobody", 0, 54321), groups=self.texts("cubby", 54321),
                        max_sandboxes=self.scalar(0, 1000000),
                        max_disk=self.pick(["0", self.size()]),
                        **{key: self.texts(*names) for key in grants})

    def policy(self):
        names = self.random.sample(NAMES, 3)
        sections = {"specs": self.spec, "environments": self.environment,
                    "templates": lambda: self.template(names),
                    **dict.fromkeys(["host_folders", "skills"], lambda: self.scalar(self.folder))}
        return self.map(
            {"version": self.scalar(1), **{k: self.named(names, v) for k, v in sections.items()}},
            resolvers=self.texts("10.0.0.53", "10.0.0.53:5353", "fd00::53", "[fd00::53]:54"),
            upstream_proxy=self.scalar(*(f"HTTP://{rest}" for rest in [
                "p.example.com/", "u:p%40%25%2f%ff:é@[fd00::1]:3128", "u@10.0.0.1", ":@p",
                "u::@p"])),
            nat64_prefixes=self.texts("64:ff9b:1::/96"), fetch_cidrs=self.texts("127.0.0.1"),
            audit_retention=self.duration(), audit_size=self.size(),
            tenants=self.pick(["local", self.named(self.some(NAMES), lambda: self.tenant(names))]))
