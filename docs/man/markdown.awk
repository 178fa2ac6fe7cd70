# The Markdown that docs/ uses. A table is too wide for a terminal, so each row becomes an item.

# A link to another file names it, or the page that is made from it.
function inline(text,    done, link, at, file) {
	while (match(text, /\[[^][]+\]\([^() ]+\)/)) {
		done = done substr(text, 1, RSTART - 1)
		link = substr(text, RSTART + 1, RLENGTH - 2)
		text = substr(text, RSTART + RLENGTH)
		at = index(link, "](")
		file = substr(link, at + 2)
		link = substr(link, 1, at - 1)
		sub(/#.*/, "", file)
		if (link != file && file != "" && PAGES[file] != self)
			link = link " (see " (PAGES[file] ? PAGES[file] : file) ")"
		done = done link
	}
	text = " " done text
	for (done = ""; match(text, / \*\*[^* ][^*]*\*\*/); text = substr(text, at)) {
		at = RSTART + RLENGTH
		done = done substr(text, 1, RSTART)
		done = done "`" replace(substr(text, RSTART + 3, RLENGTH - 5), "`", "") "`"
	}
	text = substr(done text, 2)
	return prose(replace(text, "PREFIX/", prefix "/"))
}

function cells(line, ret,    count, i) {
	count = split(replace(line, "\\\\\\|", "\001"), ret, "|")
	for (i = 2; i < count; i++) {
		gsub(/^ +| +$/, "", ret[i])
		gsub(/\001/, "|", ret[i])
	}
	return count - 1
}

# First the cell that explains, then the others, each with its column's title. An empty first
# cell is the same as the one above.
function table_row(line,    row, count, i, main, rest, cell) {
	count = cells(line, row)
	for (i = 3; i <= count; i++) {
		if (row[i] == "")
			continue
		cell = inline(row[i]) (row[i] ~ /[.?]$/ ? " " : ". ")
		if (count == 3 || titles[i] ~ /^(Meaning|What it .*|When|Holds|Result|Value)?$/)
			main = main cell
		else
			rest = rest "\\fI" prose(titles[i]) ":\\fR " cell
	}
	if (row[2] != "")
		row_tag = inline(row[2])
	item(row_tag, main == "" ? rest : main)
	if (main == "" || rest == "")
		return
	print ".br"
	fill(rest)
}

function end_block() {
	if (block == "paragraph")
		paragraph()
	else if (block ~ /^[-0-9]/)
		print ".IP " (block == "-" ? "\\(bu 2" : block " 4")
	fill(inline(pending))
	block = pending = ""
}

function markdown(line,    level) {
	if (block == "fence" && line ~ /^ *```/) {
		example(pending)
		block = pending = ""
	} else if (block == "fence") {
		pending = pending replace(line, "PREFIX/", prefix "/") "\n"
	} else if (line ~ /^ *```/ || line == "") {
		end_block()
		block = line == "" ? "" : "fence"
	} else if (match(line, /^#+ /)) {
		level = RLENGTH - 1
		end_block()
		line = replace(substr(line, level + 2), "`", "")
		if (level > 2 || demoting)
			heading(".SS", escape(line))
		else
			heading(".SH", escape(section = toupper(line)))
	} else if (line ~ /^\|/ && block != "table") {
		end_block()
		block = "table"
		cells(line, titles)
	} else if (line ~ /^\|/) {
		if (line !~ /^[-|: ]+$/)
			table_row(line)
	} else if (match(line, /^(-|[0-9]+\.) /)) {
		level = RLENGTH
		end_block()
		block = substr(line, 1, level - 1)
		pending = substr(line, level + 1)
	} else {
		block = block == "" ? "paragraph" : block
		pending = pending " " line
	}
}
