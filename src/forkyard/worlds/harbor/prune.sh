# Leaves the repositories in and around the working folder with only what their HEAD and index reach.
set -e
export GIT_NO_REPLACE_OBJECTS=1

prune() {
    export GIT_DIR="$1"
    common=$(git rev-parse --git-common-dir 2>/dev/null) || return 0  # no repository, despite its name
    owner=$(stat -c %u:%g "$common")
    git worktree prune
    if [ -d "$common/worktrees" ]; then
        echo "$1 has linked worktrees, which share their history"
        exit 1
    fi
    for remote in $(git remote); do
        git config --remove-section "remote.$remote"
    done
    for key in $(git config --local --name-only --get-regexp '^branch\..*\.(remote|merge)$'); do
        git config --unset-all "$key"
    done
    {
        if git rev-parse -q --verify HEAD >/dev/null; then
            git for-each-ref --merged HEAD --format='delete %(refname)' refs/heads refs/tags
        fi
        git for-each-ref --format='delete %(refname)'
    } | sort | uniq -u | git update-ref --no-deref --stdin
    (
        cd "$common"
        rm -rf logs refs/remotes rr-cache lost-found rebase-merge rebase-apply sequencer ./*_HEAD AUTO_MERGE BISECT_* \
            ./*MSG info/refs objects/info/commit-graph* objects/pack/*.keep objects/pack/multi-pack-index*
    )
    git repack -adq
    rm -f "$common/objects/info/alternates"
    git prune --expire=now
    [ "$owner" = 0:0 ] || chown -R "$owner" "$common"
}

{
    folder=$(pwd -P)
    find "$folder" -xdev -name .git -prune -print 2>/dev/null || true
    while [ -n "$folder" ]; do
        folder=${folder%/*}
        if [ -e "$folder/.git" ]; then echo "$folder/.git"; fi
    done
} | while IFS= read -r repository; do
    if ! command -v git >/dev/null; then
        echo "the image has no git to prune $repository with"
        exit 1
    fi
    prune "$repository" </dev/null
done
