# SPDX-License-Identifier: MIT
#
# Bash completion for devmempoolctl. Commands and options come from its --help.

_devmempoolctl_regions() {
	local node
	[[ ! -e /dev/devmempool ]] || echo default
	for node in /dev/devmempool-*; do
		[[ ! -e $node || $node = /dev/devmempool-control ]] || echo "${node#*-}"
	done
}

_devmempoolctl_clients() {
	"$1" status --json 2>/dev/null | grep -o '"client": [0-9]*, "pid"' | tr -cd '0-9\n'
}

_devmempoolctl_devices() {
	local path
	for path in /sys/bus/{pci,platform}/devices/*; do
		path=${path#/sys/bus/}
		[[ $path = *'*' ]] || echo "${path/devices\//}"
	done
}

# Prints the candidates. Fails where a file's name is wanted.
_devmempoolctl_words() {
	local program=$1 command=$2 previous=$3 current=$4 help
	help=$("$program" ${command:+"$command"} --help 2>/dev/null)
	case $previous in
	-r | --region) _devmempoolctl_regions; return 0 ;;
	--backing) echo system cma reserved device; return 0 ;;
	--bind) _devmempoolctl_devices; return 0 ;;
	--client) _devmempoolctl_clients "$program"; return 0 ;;
	--color) echo auto always never; return 0 ;;
	--max | --guarantee) echo none; return 0 ;;
	-o | --output | --cgroup) return 1 ;;
	# Any other option that takes a value.
	-*) [[ $help =~ \ "$previous"(,\ --[a-z-]+)?\ [A-Z] ]] && return 0 ;;
	esac
	if [[ $current = -* ]]; then
		sed -n 's/^  [ -][ a-z][ ,] \(--[a-z-]*\).*/\1/p' <<<"$help"
		[[ $command ]] || echo --help --version
		return 0
	fi
	case $command in
	'') sed -n 's/^  \([a-z]*\)   *[A-Z].*/\1/p' <<<"$help" ;;
	info | map | destroy) _devmempoolctl_regions ;;
	recycle | release) _devmempoolctl_clients "$program" ;;
	limit) compgen -u ;;
	replay | fit | check | convert | bench | apply | record) return 1 ;;
	esac
	return 0
}

_devmempoolctl() {
	local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
	local command='' words i
	COMPREPLY=()
	# Bash makes three words of --option=value.
	[[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
	[[ $current != = ]] || current=
	for ((i = 1; i < COMP_CWORD; i++)); do
		case ${COMP_WORDS[i]} in
		--) compopt -o default; return ;;
		-r | --region | =) [[ ${COMP_WORDS[i + 1]} = = ]] || ((i++)) ;;
		-* | help) ;;
		*) command=${command:-${COMP_WORDS[i]}} ;;
		esac
	done
	if words=$(_devmempoolctl_words "${COMP_WORDS[0]}" "$command" "$previous" "$current"); then
		mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
	else
		compopt -o default
	fi
}

complete -F _devmempoolctl devmempoolctl
