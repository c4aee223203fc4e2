"""The completion script for each shell. Completion bypasses the worker, since it does not need dbt."""

# Bash cuts words at `=` and `:`, and replaces only what follows the cut.
_BASH = r"""_dbt_dex() {
    local line="${COMP_LINE:0:COMP_POINT}" words candidate
    read -ra words <<< "$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    local last="${words[${#words[@]}-1]}"
    COMPREPLY=()
    while IFS=$'\t' read -r candidate _; do
        COMPREPLY+=("${candidate:${#last}-${#2}}")
    done < <(DBT_DEX_WORKER=0 "${1/#\~/$HOME}" __complete "${words[@]:1}" 2>/dev/null)
}
complete -o default -F _dbt_dex dbt-dex
"""
_ZSH = r"""#compdef dbt-dex
_dbt-dex() {
    local -a found
    found=(${(f)"$(DBT_DEX_WORKER=0 ${~words[1]} __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then
        found=("${(@)${(@)found//:/\\:}/$'\t'/:}")
        _describe dbt-dex found
    else
        _files
    fi
}
if [[ $zsh_eval_context[-1] == loadautofunc ]]; then _dbt-dex "$@"; else compdef _dbt-dex dbt-dex; fi
"""
_FISH = r"""function __dbt_dex_complete
    set -l words (commandline -opc)
    set -l last (commandline -ct)
    set -l program $words[1]
    set -e words[1]
    set -l found (env DBT_DEX_WORKER=0 $program __complete $words "$last" 2>/dev/null)
    if set -q found[1]
        printf '%s\n' $found
    else
        __fish_complete_path "$last"
    end
end
complete --command dbt-dex --no-files --arguments '(__dbt_dex_complete)'
"""
SCRIPTS = {"bash": _BASH, "zsh": _ZSH, "fish": _FISH}
