#compdef mcdctl
# Zsh completion for mcdctl. All that it offers is read from --help, so it is never out of date.

setopt local_options extended_glob
local program=${~words[1]} entry usage name action context state state_descr line
local -a reply specs commands match mbegin mend
local -A operands opt_args

# Sets `reply` to the entries under the headings that start with $1, in the help of the other words.
_mcdctl_entries() {
    local heading=$1 section row help
    shift
    help=$("$@" --help 2>/dev/null)
    reply=()
    for row in ${(f)${help//$'\n'   ##/ }}; do
        [[ $row == ' '* ]] || section=$row
        [[ $row == ' '* && $section == $heading* ]] && reply+=(${row#'  '})
    done
}

# Sets `action` for the kind of value that the help calls $1.
_mcdctl_action() {
    case $1 in
        *DIR*) action=_directories ;;
        *FILE* | *PATH* | *INPUT*) action=_files ;;
        *) action=' ' ;;
    esac
}

# Sets `specs` to the options in the help of these words.
_mcdctl_options() {
    local text
    specs=()
    _mcdctl_entries Options "$@"
    for entry in $reply; do
        [[ $entry =~ '^((-.), )?(--[^ ]+)( ([A-Z]+))?  +(.*)' ]] || continue
        text=${match[6]//(#m)[][:\\]/\\$MATCH}
        _mcdctl_action $match[5]
        for name in $match[2] $match[3]; do
            specs+=("*$name${match[5]:+=}[$text]${match[5]:+:$match[5]:$action}")
        done
    done
}

_mcdctl_entries Commands $program
for entry in $reply; do
    usage=${entry%%  *}
    name=${usage%% *}
    operands[$name]=${usage#$name}
    commands+=("$name:${${entry#$usage}## #}")
done

_mcdctl_options $program
_arguments $specs '1:command:{_describe command commands}' '*::argument:->command' && return
[[ $state == command ]] && (($+operands[$words[1]])) || return

_mcdctl_options $program $words[1]
usage=$operands[$words[1]]
_mcdctl_action $usage
_arguments $specs ${usage:+"*:${usage# }:$action"}
