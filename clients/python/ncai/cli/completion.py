"""`ncai completion`: a script for the shell, which then asks this same command at each Tab.

Typer's own scripts break a word at `=`, always add a space, and cannot fall back on files.
"""

import sys
from enum import StrEnum
from typing import Annotated

import typer


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


# The answer's first line is `words`, `files` or `folders`. Each further one is a word, a tab and
# what it means. Users save these scripts, so that format only grows.
_SCRIPTS = {
    Shell.BASH: r"""
_ncai() {
    local kind word meaning
    COMPREPLY=()
    {
        read -r kind
        while IFS=$'\t' read -r word meaning; do COMPREPLY+=("$word"); done
    } < <(command ncai completion bash --line="${COMP_LINE:0:COMP_POINT}" --word="$2" 2>/dev/null)
    case $kind in
        files) compopt -o default ;;
        folders) compopt -o dirnames ;;
        *) if [[ ${COMPREPLY[0]-} == *[=:] ]]; then compopt -o nospace; fi ;;
    esac
} 2>/dev/null
complete -F _ncai ncai
""",
    Shell.ZSH: r"""
#compdef ncai
_ncai() {
    local line word
    local -a lines closed open
    line="${words[1,CURRENT-1]} $PREFIX"
    lines=("${(@f)$(command ncai completion zsh --line="$line" 2>/dev/null)}")
    case $lines[1] in
        files) compset -P '--*='; _files; return ;;
        folders) compset -P '--*='; _files -/; return ;;
    esac
    for line in "${(@)lines[2,-1]}"; do
        word=${line%%$'\t'*}
        line="${word//:/\\:}:${line#*$'\t'}"
        if [[ $word == *[=:] ]]; then open+=("${line%:}"); else closed+=("${line%:}"); fi
    done
    _describe ncai closed -- open -S ''
}
if [[ $funcstack[1] == _ncai ]]; then _ncai "$@"; else compdef _ncai ncai; fi
""",
    Shell.FISH: r"""
function __ncai_complete
    set -l line (commandline -cp | string collect)
    set -l lines (command ncai completion fish --line="$line" 2>/dev/null)
    switch "$lines[1]"
        case files
            __fish_complete_path (commandline -ct)
        case folders
            __fish_complete_directories (commandline -ct)
        case words
            string join \n -- $lines[2..]
    end
end
complete -c ncai -f -a '(__ncai_complete)'
""",
}


def completion(
    context: typer.Context,
    shell: Annotated[Shell, typer.Argument(metavar="SHELL", help="bash, zsh or fish.")],
    line: Annotated[str | None, typer.Option(hidden=True)] = None,
    word: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Print the script that makes a shell complete ncai's commands.

    \b
    Examples:
      eval "$(ncai completion bash)"    # in ~/.bashrc
      eval "$(ncai completion zsh)"     # in ~/.zshrc, after compinit
      ncai completion fish > ~/.config/fish/completions/ncai.fish
    """
    if line is None:
        sys.stdout.write(_SCRIPTS[shell].lstrip())
        return
    from ncai.cli.candidates import complete, split
    from ncai.cli.colour import printable

    *before, typed = split(line)
    kind, found = complete(context.find_root(), before[1:], typed)
    # Bash replaces only what follows the last `=` or `:`, and `word` is that.
    kept = len(typed) - len(word) if word is not None and typed.endswith(word) else 0
    print(kind)
    for candidate, meaning in found.items():
        print(printable(candidate[kept:]), printable(meaning), sep="\t")
