import os

import pytest
import roots

from forkyard.core.errors import BadInput, PermanentError
from forkyard.sandbox.bubblewrap import machine
from forkyard.sandbox.inside.users import IdMaps

several_ids = pytest.mark.skipif(machine.id_maps().single, reason="it needs root, or subordinate ids")

HISTORY = """FROM host
WORKDIR /app
RUN <<'END'
set -e
git config --global user.name A; git config --global user.email a@example.com
make() (
    git init -q -b main "$1"; cd "$1"
    echo old > f; git add f; git commit -qm first; git tag -am v1 v1
    echo bug > f; git commit -qam second; git tag v2
    git checkout -qb fix; echo THE-FIX > f; git commit -qam THE-FIX; git tag -am v3 v3
    git notes add -m THE-FIX main; git update-ref refs/pull/1/head fix
    git clone -q --bare . /tmp/up; git remote add origin /tmp/up; git fetch -q origin; rm -rf /tmp/up
    git remote set-head origin fix
    git checkout -q main; git merge -q fix; git reset -q --hard v2
    git gc -q; for pack in .git/objects/pack/*.pack; do touch "${pack%pack}keep"; done
    echo THE-FIX-2 > f; git stash -q; echo THE-FIX-3 | git hash-object -w --stdin
    echo staged > s; git add s; echo untracked > u
)
make .; make "vendor/a b"; git -C "vendor/a b" checkout -q --detach
mkdir -p fixtures/.git
END
"""
SEARCH = "git cat-file --batch-all-objects --batch | grep -ac THE-FIX; grep -rl -e THE-FIX -e origin .git | wc -l"


async def test_the_fix_is_not_in_the_history(start, sh):
    attempt = await start(dockerfile=HISTORY)
    for folder in (".", "'vendor/a b'"):
        assert await sh(attempt, f"cd {folder}; {SEARCH}") == "0\n0"
        kept = await sh(attempt, f"cd {folder}; git for-each-ref --format='%(refname:short)'; git log --format=%s")
        assert kept.split() == ["main", "v1", "v2", "second", "first"]
        assert await sh(attempt, f"cd {folder}; git fsck; git reflog; git remote; git show :s; cat u") == (
            "staged\nuntracked"
        )


async def test_history_is_pruned_above_the_workdir_or_kept_on_request(start, sh):
    task = {"dockerfile": HISTORY, "toml": "[environment]\nworkdir = '/app/src'"}
    assert await sh(await start(**task), f"cd ..; {SEARCH}") == "0\n0"
    assert "THE-FIX" in await sh(await start(**task, options={"history": "keep"}), "git show fix")


async def test_history_that_cannot_be_pruned_is_an_error(start, image):
    with pytest.raises(PermanentError, match="linked worktrees"):
        await start(dockerfile=HISTORY + "RUN git worktree add /elsewhere fix")
    with pytest.raises(PermanentError, match="no git"):
        await start({"environment/.git/HEAD": "x", "environment/Dockerfile": f"FROM {image}\nCOPY . /app/"})


async def test_variables(start, sh, image):
    dockerfile = f"""# a comment
ARG BASE={image} OUTER=outer UNUSED=unused
from --platform=linux/amd64 ${{BASE}} AS only
ARG OUTER
ARG INNER=inner
ENV PATH="/opt/bin:$PATH" A="two  words" \\
    # within a line

    B=${{MISSING:-"x $INNER"}} C='$INNER' D=\\$INNER${{INNER:+set}}
ENV OLD the old form
WORKDIR /srv
WORKDIR $INNER
RUN --mount=type=cache,target=/c echo "$OUTER $INNER $UNUSED." > built
RUN ["touch", "$INNER"]
SHELL ["/bin/env", "E=shell", "sh", "-c"]
RUN echo $E $((1 << INNER2)) "<<no" >> built
USER nobody
USER root
CMD ["sleep", "1"]
"""
    attempt = await start(dockerfile=dockerfile, check='[ "$A $PWD" = "two  words /srv/inner" ]')
    assert await sh(attempt, "ls; cat built") == "$INNER\nbuilt\nouter inner .\nshell 1 <<no"
    shown = await sh(attempt, 'echo "$A|$B|$C|$D|$OLD|$INNER|$PATH"')
    assert shown.startswith("two  words|x inner|$INNER|$INNERset|the old form||/opt/bin:/usr/local/sbin:")
    assert (await attempt.grade([])).passed


async def test_files(start, sh, image):
    dockerfile = f"""FROM {image}
WORKDIR /w
COPY a.txt renamed
COPY *.txt many/
COPY a.txt many/b.txt
COPY ["with space", "many"]
COPY --chown=1:1 --chmod=755 tree/ ./
COPY . all
ADD pack.tar unpacked
ARG WHO=ada
COPY <<END <<-'RAW' notes/
"$WHO"
END
	$WHO
	RAW
RUN cat <<END > made
# $WHO

END
RUN <<END
#!/bin/awk -f
BEGIN {{ print "awk" >> "made" }}
END
"""
    files = {
        name: name for name in ("a.txt", "b.txt", "with space", "tree/sub/c", "tree/x.key", "secret/s", "secret/k")
    }
    files |= {
        "pack.tar": roots.layer(files={"in/p": "p"}),
        ".dockerignore": "**/*.key\nsecret\n!secret/k\n[Db]*\n.d*\n",
    }
    attempt = await start({f"environment/{name}": text for name, text in files.items()}, dockerfile=dockerfile)
    assert (await sh(attempt, "find . -type f | cut -c3- | sort")).split("\n") == [
        *("all/a.txt", "all/pack.tar", "all/secret/k", "all/tree/sub/c", "all/with space", "made"),
        *("many/a.txt", "many/b.txt", "many/with space", "notes/END", "notes/RAW", "renamed", "sub/c", "unpacked/in/p"),
    ]
    assert await sh(attempt, "[ -x sub/c ] && cat notes/* made") == '"ada"\n$WHO\n# ada\n\nawk'


async def test_a_link_cannot_copy_from_outside(write, load):
    folder = write(dockerfile="FROM host\nCOPY answers /app")
    (folder / "environment" / "answers").symlink_to("../solution")
    assert "leads out of environment/" in (await load()).problems[0].message


async def test_an_image_comes_before_a_dockerfile(start, sh, image):
    attempt = await start(toml=f"[environment]\ndocker_image = '{image}'", dockerfile="FROM a\nFROM b")
    assert await sh(attempt, "pwd; find . -maxdepth 1 -name Dockerfile") == "/"


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ({"dockerfile": "FROM host\nRUN sleep 600", "toml": "[environment]\nbuild_timeout_sec = 0.2"}, "took longer"),
        ({"dockerfile": "FROM host\nCOPY Dockerfile /usr/x"}, "line 2: COPY: /usr/x: Read-only"),
        ({"toml": "[environment]\ndocker_image = './missing'"}, "one/missing: no such folder"),
    ],
)
async def test_a_failed_build_is_a_permanent_error(start, task, cause):
    with pytest.raises(PermanentError, match=cause):
        await start(**task)


async def test_chmod_does_not_follow_a_copied_link(write, start, sh, image):
    tree = write({"environment/tree/f": "f"}) / "environment" / "tree"
    (tree / "dangling").symlink_to("missing")
    (tree / "out").symlink_to("/private")
    attempt = await start(dockerfile=f"FROM {image}\nRUN touch /private; chmod 600 /private\nCOPY --chmod=755 tree /w")
    assert await sh(attempt, "stat -c %a /private /w/f; readlink /w/dangling") == "600\n755\nmissing"


async def test_a_folder_is_copied_through_a_link_and_a_wildcard_may_find_nothing(start, sh, image):
    steps = "RUN mkdir /real; touch /real/old; ln -s real /linked\nCOPY tree yarn.lock* /\nCOPY none-* /"
    attempt = await start({"environment/tree/linked/new": ""}, dockerfile=f"FROM {image}\n{steps}")
    assert await sh(attempt, "readlink /linked; ls /real | cat") == "real\nnew\nold"


async def test_a_bad_range_in_dockerignore_is_named(start, image):
    with pytest.raises(PermanentError, match=r"\.dockerignore: .*\[z-a\]"):
        await start({"environment/.dockerignore": "[z-a].txt"}, dockerfile=f"FROM {image}\nCOPY . /w")


USERS = "RUN echo ada:x:1500:1600::/home/ada:/bin/sh >> /etc/passwd; echo staff:x:50:ada >> /etc/group"


@several_ids
async def test_users_and_owners(start, sh, image):
    dockerfile = f"""FROM {image}
{USERS}
RUN mkdir /fonts && chown 0:50 /fonts && echo hidden > /secret && chmod 600 /secret
COPY --chown=ada:staff tree /owned
COPY --chown=7 tree/f /seven
USER ada
WORKDIR /work
RUN id -G > built; echo $HOME > /dev/stdout
"""
    files = {"environment/tree/f": "f", "solution/solve.sh": "#!/bin/sh\ntouch done"}
    attempt = await start(files, dockerfile=dockerfile, check='[ -f done ] && [ "$(id -u)" = 1500 ]')
    owners = await sh(attempt, "stat -c %u:%g /fonts /owned /owned/f /seven . built")
    assert owners.split() == ["0:50", "1500:50", "1500:50", "7:7", "1500:1600", "1500:1600"]
    assert (await sh(attempt, "cat built; whoami; echo $HOME; ! cat /secret")).startswith(
        "1600 50\nada\n/home/ada\ncat:"
    )
    await sh(attempt, attempt.grader.trials.task.solution[0].arguments["command"])
    assert (await attempt.grade([])).passed


@several_ids
async def test_a_task_names_its_users(start, sh, image):
    task = {"toml": "[agent]\nuser = 'ada'", "dockerfile": f"FROM {image}\n{USERS}", "check": '[ "$(id -u)" = 0 ]'}
    attempt = await start(**task)
    assert await sh(attempt, "whoami") == "ada" and (await attempt.grade([])).passed
    with pytest.raises(PermanentError, match="no user bob"):
        await start(**task | {"toml": "[verifier]\nuser = 'bob'"})


async def test_with_one_id_a_change_of_owner_or_user_does_nothing(start, sh, image, monkeypatch):
    monkeypatch.setattr(machine, "id_maps", lambda: IdMaps([[0, os.getuid(), 1]], [[0, os.getgid(), 1]], []))
    attempt = await start(dockerfile=f"FROM {image}\n{USERS}\nRUN mkdir /fonts && chown 0:50 /fonts\nUSER ada")
    assert await sh(attempt, "stat -c %u:%g /fonts; id -u") == "0:0\n0"


async def test_a_tasks_limits_hold_for_its_attempts_and_not_for_its_build(start, sh, image):
    fill = "head -c 3000000 /dev/zero > /big"
    attempt = await start(toml="[environment]\nstorage_mb = 1", dockerfile=f"FROM {image}\nRUN {fill}")
    assert (await sh(attempt, f"wc -c < /big; ! {fill}2")).startswith("3000000")


async def test_several_stages(start, sh, image):
    dockerfile = f"""FROM {image} AS Base
ENV KEPT=kept
WORKDIR /w
FROM base AS unused
RUN exit 1
FROM base AS builder
RUN mkdir -p out/bin; echo $KEPT > out/a.txt; echo b > out/b.txt; ln -s /bin/sh out/bin/sh; touch litter
FROM base
COPY --from=builder /w/out /opt/out
COPY --from=2 w/out/*.txt texts/
COPY --from={image} /etc/old/file .
"""
    attempt = await start(dockerfile=dockerfile)
    found = await sh(attempt, "find . -type f | sort; cat texts/a.txt; readlink /opt/out/bin/sh")
    assert found.split() == ["./file", "./texts/a.txt", "./texts/b.txt", "kept", "/bin/sh"]
    with pytest.raises(PermanentError, match="line 12: COPY: /none is not in builder"):
        await start(dockerfile=f"{dockerfile}COPY --from=builder /none /")


async def test_from_is_mapped_to_a_folder_or_to_a_dockerfile(start, sh, image, tmp_path):
    (tmp_path / "3.11").mkdir()
    (tmp_path / "3.11/Dockerfile").write_text("ARG V=base\nFROM debian:12\nCOPY note /\nARG V\nENV FROM=$V")
    (tmp_path / "3.11/note").write_text("note")
    images = {"images": f"python:*-slim={tmp_path}/*/Dockerfile, debian:*={image}"}
    attempt = await start(
        dockerfile="FROM python:3.11-slim\nRUN --mount=type=cache,target=/c echo $FROM | tee /c/f >> /note",
        options=images,
    )
    assert await sh(attempt, "cat /note /etc/old/file") == "notebase\nfrom the image"
    with pytest.raises(PermanentError, match="built on itself"):
        await start(options={"images": f"*={tmp_path}/3.11/Dockerfile"}, dockerfile="FROM a")
    with pytest.raises(BadInput, match="NAME=OTHER"):
        await start(options={"images": image})
