# Writing man(7).

# gsub() with a replacement in which no character is special.
function replace(text, pattern, with,    done) {
	while (match(text, pattern)) {
		done = done substr(text, 1, RSTART - 1) with
		text = substr(text, RSTART + RLENGTH)
	}
	return done text
}

# Text that can be copied from the page as it was written.
function escape(text) {
	text = replace(replace(text, "\\\\", "\\e"), "-", "\\-")
	text = replace(replace(text, "'", "\\(aq"), "\"", "\\(dq")
	return replace(replace(replace(text, "`", "\\(ga"), "\\^", "\\(ha"), "~", "\\(ti")
}

function bold(text) {
	return "\\fB" text "\\fR"
}

# Text in which `code` is bold.
function prose(text,    pieces, count, i, done) {
	count = split(text, pieces, "`")
	for (i = 1; i <= count; i++)
		done = done (i % 2 ? escape(pieces[i]) : bold(escape(pieces[i])))
	return done
}

function put(line) {
	print (line ~ /^\./ ? "\\&" : "") line
	after_heading = 0
}

function fill(text,    words, count, i, line) {
	count = split(text, words, " ")
	for (i = 1; i <= count; i++) {
		if (line != "" && length(line words[i]) > 76) {
			put(line)
			line = ""
		}
		line = line (line == "" ? "" : " ") words[i]
	}
	if (line != "")
		put(line)
}

function heading(macro, text) {
	print macro " \"" text "\""
	after_heading = 1
}

function paragraph() {
	if (!after_heading)
		print ".PP"
}

# The tag of a .TP must be one line.
function item(tag, text) {
	if (length(tag) > 76) {
		paragraph()
		fill(tag)
		print ".PD 0\n.IP \"\" 7\n.PD"
	} else {
		print ".TP 7"
		put(tag)
	}
	fill(text == "" ? "\\&" : text)
}

# What is wider than the terminal goes on, indented, in the next line.
function example(text,    lines, count, i, margin) {
	paragraph()
	print ".RS 2\n.PD 0"
	count = split(text, lines, "\n")
	for (i = 1; i < count; i++) {
		margin = match(lines[i], /[^ ]/) - 1
		print ".HP " (margin + 4) "n"
		fill(margin < 0 ? "\\&" : replace(substr(lines[i], 1, margin), " ", "\\~") \
			escape(substr(lines[i], margin + 1)))
	}
	print ".PD\n.RE"
}
