# Makes a manual page from its outline, docs/man/PAGE.md. That is Markdown in which PREFIX stands for
# the one installed to, with these further lines:
#
#   @help PROGRAM            the --help of each of its commands
#   @include FILE [HEADING]  what docs/FILE has under that heading, down to the next of any level;
#                            or with no HEADING, the whole file, whose headings become subsections
#                            anywhere but in the description
#   @include FILE | TITLE |  the table whose first column has that title

BEGIN {
	PAGES["commands.md"] = "cubby(1)"
	PAGES["policy.md"] = "cubby-policy(5)"
	PAGES["gateway.md"] = "cubbyd(8)"
	split(page, title, ".")
	self = title[1] "(" title[2] ")"
	print ".\\\" -*- coding: UTF-8 -*-"
	print ".TH " toupper(title[1]) " " title[2] " " date " \"Cubby " version "\" \"Cubby Manual\""
	print ".nh\n.ad l\n.ss 12 0"
}

$1 == "@help" {
	end_block()
	show_help($2)
	next
}

$1 == "@include" {
	include("docs/" $2, substr($0, length($1 " " $2 " ") + 1))
	next
}

{ markdown($0) }

END { end_block() }

function include(file, part,    line, in_fence, is_heading, wanted, found) {
	end_block()
	demoting = section != "DESCRIPTION"
	while ((getline line <file) > 0) {
		if (line ~ /^ *```/)
			in_fence = !in_fence
		is_heading = !in_fence && line ~ /^#+ /
		if (part ~ /^\|/)
			wanted = wanted ? line != "" : !found && index(line, part) == 1
		else if (is_heading && part != "")
			wanted = substr(line, index(line, " ") + 1) == part
		else if (part == "")
			wanted = 1
		if (wanted && (found++ || !is_heading))
			markdown(line)
	}
	close(file)
	demoting = 0
	end_block()
	if (!found) {
		print FILENAME ":" FNR ": " file " has no \"" part "\"" >"/dev/stderr"
		exit 1
	}
}
