# Fish completion for mcdctl. All that it offers is read from --help, so it is never out of date.

# Prints the entries under the headings that start with the first word, in the help of the others.
function __mcdctl_entries --argument-names heading
    set -l section
    set -l help (mcdctl $argv[2..] --help 2>/dev/null | string collect)
    for row in (string replace -ra -- '\n {3,}' ' ' $help)
        string match -q -- ' *' $row; or set section $row
        string match -q -- "$heading*" $section; and string replace -rf -- '^  ' '' $row
    end
end

# Completes the options in the help of the other words, wherever the condition holds.
function __mcdctl_options --argument-names condition
    for entry in (__mcdctl_entries Options $argv[2..])
        string match -qr -- '^(-(?<short>.), )?--(?<long>\S+)( (?<value>[A-Z]+))?  +(?<text>.*)' $entry
        set -l spec -l $long -d $text
        test -n "$short"; and set -a spec -s $short
        switch "$value"
            case ''
            case '*DIR*'
                set -a spec -x -a '(__fish_complete_directories)'
            case FILE INPUT
                set -a spec -r -F
            case '*'
                set -a spec -x
        end
        complete -c mcdctl -n $condition $spec
    end
end

# Whether the command on the line is this one. The empty name stands for none.
function __mcdctl_command_is --argument-names wanted
    set -l words (commandline -opc)
    argparse --ignore-unknown root= -- $words[2..] 2>/dev/null
    set words (string match -v -- '-*' $argv)
    test "$words[1]" = "$wanted"
end

complete -c mcdctl -f
__mcdctl_options '__mcdctl_command_is ""'
for entry in (__mcdctl_entries Commands)
    set -l parts (string match -r -- '^(\S+)(.*?)  +(.*)' $entry)
    complete -c mcdctl -n '__mcdctl_command_is ""' -a $parts[2] -d $parts[4]
    __mcdctl_options "__mcdctl_command_is $parts[2]" $parts[2]
    if string match -qr -- 'INPUT|PATH' $parts[3]
        complete -c mcdctl -n "__mcdctl_command_is $parts[2]" -F
    end
end
