# The programs' --help: usage lines, paragraphs, rows of a term and its text, and examples.

# What is typed as it stands is bold, and what is to be replaced is italic.
function form(text,    done, word) {
	while (match(text, /[A-Z][A-Z_]*|[-a-z][-a-z0-9]*/)) {
		word = substr(text, RSTART, RLENGTH)
		done = done substr(text, 1, RSTART - 1)
		text = substr(text, RSTART + RLENGTH)
		done = done (word ~ /^[A-Z]/ ? "\\fI" word "\\fR" : bold(escape(word)))
	}
	return done text
}

function end_part() {
	if (kind == "row") {
		item(form(term), prose(part_text))
	} else if (kind == "example") {
		example(part_text)
	} else if (kind == "text") {
		paragraph()
		fill(prose(part_text))
	}
	kind = part_text = ""
}

function add(new_kind, text) {
	if (kind != new_kind)
		end_part()
	kind = new_kind
	part_text = part_text text
}

# The outline describes once the options that most commands take.
function end_command() {
	end_part()
	if (common != "")
		add("text", "Common options: " substr(common, 3) ".")
	end_part()
	common = ""
}

function usage(line, program) {
	line = substr(line, length("Usage: ") + 1)
	match(line, line ~ /\[OPTIONS\]/ ? "^[a-z]+( [a-z]+)*" : "^[a-z]+ [a-z]+")
	if (kind == "usage")
		print ".br"
	else if (program == "cubby")
		heading(".SS", substr(line, 1, RLENGTH))
	fill(form(line))
	kind = "usage"
}

function help_line(line, program,    width) {
	if (line ~ /^Usage: / || (kind == "usage" && line ~ /^ /)) {
		usage(line, program)
	} else if (line == "" || line == "Options:") {
		if (kind == "usage" && section == "SYNOPSIS")
			heading(".SH", section = "DESCRIPTION")
		end_part()
	} else if (program == "cubby" && match(line, /^  (-h,|   ) --(help|json|tenant|agent) /)) {
		if (line !~ /--help/)
			common = common ", `" substr(line, 7, RLENGTH - 7) "`"
	} else if (match(line, /^(  |      )(-[a-zA-Z], )?--[-a-z]+( [A-Z][^ ]*)?|^  [a-z]+  /)) {
		width = RLENGTH
		end_part()
		if (section == "DESCRIPTION")
			heading(".SH", section = "OPTIONS")
		term = substr(line, 1, width)
		gsub(/^ +| +$/, "", term)
		add("row", substr(line, width + 1))
	} else if (kind == "row" && line ~ /^   /) {
		add("row", line)
	} else if (line ~ /^  /) {
		add("example", substr(line, 3) "\n")
	} else {
		add("text", " " line)
	}
}

function show_help(program,    line, wanted) {
	while ((getline line <help) > 0) {
		if (line ~ /^Usage: /) {
			end_command()
			wanted = index(line " ", "Usage: " program " ") == 1
		}
		if (wanted)
			help_line(line, program)
	}
	end_command()
	close(help)
}
