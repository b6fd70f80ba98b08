# shellcheck shell=bash
# Bash completion, installed under the name of each program. All that it offers is read from the
# "Commands" and "Options" sections of that program's --help, so it is never out of date.

# Completes $2 as the kind of value that the help calls $1.
_machine_config_value() {
    case $1 in
        *DIR*) compopt -o dirnames ;;
        *FILE* | *PATH* | *INPUT*) compopt -o default ;;
        BOOL) mapfile -t COMPREPLY < <(compgen -W 'true false' -- "$2") ;;
        [[:lower:]]*'|'*) mapfile -t COMPREPLY < <(compgen -W "${1//|/ }" -- "$2") ;;
    esac
}

# Fills in the caller's variables from the help that these words print.
_machine_config_read_help() {
    local line section='' usage name
    local option_pattern='^((-.), )?(--[^ =]+)([ =]?)(.*)' scope_pattern='^([a-z, -]+): '
    options=()
    while IFS= read -r line; do
        [[ $line == ' '* ]] || section=$line
        [[ $line == '  '[!\ ]* ]] || continue
        line=${line#'  '}
        usage=${line%%'  '*}
        if [[ $section == Commands*: ]]; then
            name=${usage%% *}
            operands[$name]=${usage#"$name"}
        elif [[ $section == Options: && $usage =~ $option_pattern ]]; then
            name=${BASH_REMATCH[3]}
            [[ ${BASH_REMATCH[4]} != = ]] || name+='='
            options+=("$name")
            values[$name]=${BASH_REMATCH[5]}
            [[ -z ${BASH_REMATCH[2]} ]] || values[${BASH_REMATCH[2]}]=${BASH_REMATCH[5]}
            read -r line <<<"${line#"$usage"}"
            [[ ! $line =~ $scope_pattern ]] || scopes[$name]=${BASH_REMATCH[1]}
        fi
    done < <("$@" --help 2>/dev/null)
}

# Sets the caller's `command`, and `awaited` if an option's value comes next.
_machine_config_read_words() {
    # Bash makes three words of --option=value.
    local word previous=''
    command='' awaited=''
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        if [[ $word == = && $previous == -* ]]; then
            awaited=${values[$previous]:-${values[$previous=]-}}
        elif [[ -n $awaited ]]; then
            awaited=
        elif [[ $word == -* ]]; then
            awaited=${values[$word]-}
        elif [[ -z $command && -n $word && -n ${operands[$word]+known} ]]; then
            command=$word
        fi
        previous=$word
    done
    if [[ ${COMP_WORDS[COMP_CWORD]} == = && $previous == -* ]]; then
        awaited=${values[$previous]:-${values[$previous=]-}}
    fi
}

_machine_config() {
    local IFS=$' \t\n' program=${1/#\~\//$HOME/} current=$2 command awaited name word
    # By command, its operands. By option, its value and the commands that it is limited to.
    local -A operands=() values=() scopes=()
    local options=()
    COMPREPLY=()

    _machine_config_read_help "$program"
    _machine_config_read_words
    if [[ -n $command ]]; then
        _machine_config_read_help "$program" "$command"
        _machine_config_read_words
    fi

    if [[ -n $awaited ]]; then
        _machine_config_value "$awaited" "$current"
    elif [[ $current != -* && -z $command ]]; then
        mapfile -t COMPREPLY < <(compgen -W "${!operands[*]}" -- "$current")
    elif [[ $current != -* && -n ${operands[$command]} ]]; then
        _machine_config_value "${operands[$command]}" "$current"
    else
        for name in "${options[@]}"; do
            word=${scopes[$name]-}
            # Words before a colon are a limit only if they are the names of commands.
            if [[ -n $command && -n $word && -n ${operands[${word%%,*}]+known} ]]; then
                [[ ", $word," == *", $command,"* ]] || continue
            fi
            [[ $name != "$current"* ]] || COMPREPLY+=("$name")
        done
        [[ ${#COMPREPLY[@]} != 1 || ${COMPREPLY[0]} != *= ]] || compopt -o nospace
    fi
}

complete -F _machine_config "${BASH_SOURCE[0]##*/}"
