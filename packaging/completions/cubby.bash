# bash completion for cubby and cubbyd. `cubby complete` knows the answers.
# shellcheck shell=bash

_cubby() {
	local line=${COMP_LINE:0:COMP_POINT} program=${1/#\~/$HOME} words=() word typed='' kept=''

	# COMP_WORDS is also split at = and :, which are part of many values. This evaluates nothing.
	for word in "${COMP_WORDS[@]:0:COMP_CWORD}"; do
		typed+=$word
		line=${line#*"$word"}
		if [[ $line == [[:space:]]* ]]; then
			words+=("${typed//[\"\']/}")
			typed=''
		fi
	done
	typed+=${line#"${line%%[![:space:]]*}"}
	# bash will replace only what follows the last of those two, unless it is quoted.
	[[ $typed == *[\"\']* ]] || kept=${typed%"${typed##*["${COMP_WORDBREAKS//[^=:]/} "]}"}
	typed=${typed//[\"\']/}

	COMPREPLY=()
	if [[ $typed == *[\<\>]* || ${words[-1]} == *[\<\>] ]]; then
		compopt -o default
		return
	fi
	while IFS=$'\t' read -r word _; do
		case $word in
		:files) compopt -o default ;;
		:folders) compopt -o dirnames ;;
		*)
			[[ $typed != --*=* ]] || word=${typed%%=*}=$word
			COMPREPLY+=("${word#"$kept"}")
			;;
		esac
	done < <(command "${program%d}" complete "${program##*/}" "${words[@]:1}" "$typed" 2>/dev/null)
}

complete -F _cubby cubby cubbyd
