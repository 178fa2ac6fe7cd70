"""Real clients, unmodified and with no proxy variable."""

import json
import subprocess
import zipfile

import pytest

from harness import output
from network import OTHER, PUBLIC, PUBLIC6, blocked
from servers import serve_ssh

TRUST = " ".join(f"{name}=/workspace/ca.pem" for name in (
    "CURL_CA_BUNDLE", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT"))

FETCH = {
    "curl": "curl -fsS $1",
    "curl over ipv6": "curl -fsS6 $1",
    "python": """python3 -c 'import sys, urllib.request as web
print(web.urlopen(sys.argv[1]).read().decode(), end="")' $1""",
    "node": """node -e 'fetch(process.argv[1]).then(reply => reply.text())
        .then(text => process.stdout.write(text))' $1""",
}

LOOK_UP = """
#include <netdb.h>
#include <stdio.h>
int main(int argc, char **argv)
{
    struct addrinfo *found, hints = { .ai_socktype = SOCK_STREAM };
    char text[64];
    for (int i = 1; i < argc; i++) {
        int error = getaddrinfo(argv[i], NULL, &hints, &found);
        for (; !error && found; found = found->ai_next)
            if (!getnameinfo(found->ai_addr, found->ai_addrlen, text, 64, 0, 0, NI_NUMERICHOST))
                printf("%s ", text);
        puts(error == EAI_NONAME ? "unknown" : "");
    }
}
"""


@pytest.fixture
def run(rules, web, member):
    """Runs a script in a sandbox that trusts the test CA."""
    rules('allow: [allowed.test, "*.allowed.test"]')
    member.write({"in/ca.pem": web.authority})
    return lambda script: member.sh(f"set -e; export {TRUST}\n{script}", "--in", "in")


def commit_to(repository, user):
    output(user.host("sh", "-ec", f"""git init -qb main work; cd work; echo tracked >file; git add .
        git -c user.name=a -c user.email=a@example.com commit -qm first
        git clone -q --bare . {repository}; git -C {repository} update-server-info"""))


@pytest.mark.parametrize("client", FETCH)
def test_a_web_client_reaches_the_allowed_site_alone(run, web, client):
    result = run(f"""get() {{ {FETCH[client]}; }}
        get http://allowed.test/hello; get https://allowed.test/hello
        get https://twin.test/hello || echo refused""")
    assert output(result) == "hello\nhello\nrefused\n"
    assert web.hosts() == {"allowed.test"} and list(blocked(result)) == ["twin.test"]


def test_a_client_that_knows_the_address_cannot_ask_it_for_another_site(run, web):
    result = run("""for url in http://twin.test/hello https://twin.test/hello; do
        curl -sS --connect-to ::allowed.test: $url || echo refused; done""")
    assert output(result) == "refused\nrefused\n" and web.requests == []
    assert list(blocked(result)) == ["twin.test:80", "twin.test:443"]


@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc -static"])
def test_a_c_library_resolves_names(run, member, resolver, compiler):
    many = {f"2001:db8:2::{number:x}" for number in range(1, 41)}
    resolver.add("www.allowed.test CNAME other.test.\n"
                 + "\n".join(f"many.allowed.test AAAA {address}" for address in many))
    output(member.host(*compiler.split(), "-xc", "-", "-o", "in/look-up", input=LOOK_UP))
    result = run("./look-up allowed.test www.allowed.test many.allowed.test other.test")
    plain, alias, large, refused = (set(line.split()) for line in output(result).splitlines())
    assert (plain, refused) == ({PUBLIC, PUBLIC6}, {"unknown"}) and OTHER in alias
    # Before 1.2.4, musl takes what fits in a datagram and never tries TCP.
    assert large == many if compiler == "gcc" else large and large <= many


def test_nodes_own_resolver_works(run, resolver):
    resolver.add("_db._tcp.allowed.test SRV 0 0 5432 allowed.test.\n"
                 + f'allowed.test TXT "{"x" * 200}"\n' * 30)
    assert output(run("""node -e 'const ask = dns.promises; Promise.all([
        ask.resolve4("allowed.test"), ask.resolve6("allowed.test"),
        ask.resolveSrv("_db._tcp.allowed.test").then(found => found[0].port),
        ask.resolveTxt("allowed.test").then(found => found.length),
        ask.resolve4("other.test").catch(error => error.code)
    ]).then(all => console.log(all.join(" ")))'""")) == f"{PUBLIC} {PUBLIC6} 5432 30 ENOTFOUND\n"


def test_git_clones_over_https(run, web, root):
    commit_to(web.files / "project.git", root)
    assert output(run("git clone -q https://allowed.test/project.git; cat project/file")) == (
        "tracked\n")


def test_git_clones_and_pushes_over_ssh(run, world, member, outsider):
    repository = outsider.folder / "project.git"
    commit_to(repository, outsider)
    member.write({"in/key": serve_ssh(world, outsider)})
    result = run(f"""chmod 600 key
        export GIT_SSH_COMMAND='ssh -i /workspace/key -oStrictHostKeyChecking=accept-new'
        git clone -q {outsider.name}@allowed.test:{repository}
        git -C project push -q origin main:pushed; cat project/file""")
    assert output(result) == "tracked\n" and blocked(result) == {}
    assert (repository / "refs/heads/pushed").exists()


def test_npm_installs_from_the_one_allowed_registry(run, rules, web, root):
    rules('allow: ["allowed.test:443"]')
    package = {"name": "greeter", "version": "1.0.0"}
    root.write({"package/package.json": json.dumps(package),
                "package/index.js": "module.exports = 'greetings'"})
    subprocess.run(["tar", "czf", web.files / "greeter.tgz", "-C", root.folder, "package"],
                   check=True)
    (web.files / "greeter").write_text(json.dumps({
        "name": "greeter", "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": {**package, "dist": {"tarball": "https://allowed.test/greeter.tgz"}}}
    }))
    result = run(f"""npm install --cafile ca.pem --registry https://allowed.test greeter >&2
        node -p 'require("greeter")'
        for url in https://other.test http://allowed.test https://{OTHER}; do
            curl -s $url || echo $?
        done""")
    assert output(result).split() == ["greetings", "6", "7", "7"]
    assert web.hosts() == {"allowed.test"}
    assert {destination: reason.split("`")[1] for destination, reason in blocked(result).items()
            } == {"other.test": 'allow: ["other.test"]',
                  "allowed.test:80": 'allow: ["allowed.test:80"]',
                  f"{OTHER}:443": f'allow_cidrs: ["{OTHER}/32"]'}


def test_pip_installs_from_an_allowed_index(run, web):
    (folder := web.files / "simple/greeter").mkdir(parents=True)
    with zipfile.ZipFile(folder / "greeter-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeter.py", "print('greetings')")
        for name, text in {"METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
                           "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
                           "RECORD": ""}.items():
            wheel.writestr(f"greeter-1.0.dist-info/{name}", text)
    result = run("""python3 -m pip install -qi https://allowed.test/simple --target . greeter
        python3 -m greeter""")
    assert output(result) == "greetings\n" and blocked(result) == {}


def test_the_shipped_online_template_reaches_public_hosts_alone(world, web, caller):
    result = caller.sh(f"""curl -sS allowed.test/hello other.test/hello {PUBLIC}/hello
        curl -s private.test/hello; env | grep -i proxy; true""", "-t", "online")
    assert output(result) == "hello\n" * 3 and list(blocked(result)) == ["private.test"]
