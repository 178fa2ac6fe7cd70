"""docs/fuzzing.md, as it is written."""

import re
import shutil

from harness import TOP, output

PAGE = (TOP / "docs/fuzzing.md").read_text()


def test_two_fuzzers_find_four_faults_and_keep_their_corpus(member):
    member.own(shutil.copytree(TOP / "docs/fuzzing", member.folder / "fuzzing"))
    build, fuzz, sort, again = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
    functions = "".join(re.findall(r"^\w+\(\) {\n.*?^}\n", fuzz, re.S | re.M))
    output(member.host("sh", "-ec", build))
    first = member.host("sh", "-ec", fuzz)
    assert "session resume" not in output(first)
    assert "Test unit written to findings/" in first.stderr

    output(member.host("sh", "-ec", sort))
    found = {(path.parts[-3], path.read_bytes()[:2].decode(errors="replace"))
             for path in member.folder.glob("sorted/*/*/*-*") if path.parts[-3] != "exit-0"}
    assert found == set(re.findall(r"^\| `(.+?)` \| `(!.)` \|", PAGE, re.M))
    assert len(found) == 4
    for log in member.folder.glob("sorted/sanitizer/*/log"):
        assert "heap-buffer-overflow" in log.read_text()

    kept = len(list(member.folder.glob("results/corpus/*")))
    second = member.host("sh", "-ec", functions + again)
    assert "session resume" in output(second)
    stats = output(member.sh("cat afl/default/fuzzer_stats", "--workspace", "fuzz"))
    assert int(re.search(r"execs_done +: (\d+)", stats)[1]) >= 1500
    assert int(re.findall(r"(\d+) files found in corpus", second.stderr)[-1]) >= kept > 1


def test_leak_sanitizer_works_with_and_without_random_addresses(member):
    member.write({"leak/leak.c": "#include <stdlib.h>\n"
                                 "int main(void) { for (int i = 0; i < 99; i++) malloc(7); }\n"})
    result = member.sh("clang -w -fsanitize=address leak.c && { ./a.out; setarch -R ./a.out; }",
                       "--in", "leak", "-e", "ASAN_OPTIONS=symbolize=0")
    assert result.stderr.count("LeakSanitizer: detected memory leaks") == 2, result.stderr
