# SPDX-License-Identifier: MIT
#
# Usage: awk -v folder=FOLDER -v release=VERSION -f manual.awk devmempool.h
# Makes a section 3 page of each call, struct and enum in the header, and libdevmempool.3 of
# its DOC comments, so that each is described once.

function replace(text, pattern, before, after, skip, trim,    done) {
	for (done = ""; match(text, pattern); text = substr(text, RSTART + RLENGTH))
		done = done substr(text, 1, RSTART - 1) before \
			substr(text, RSTART + skip, RLENGTH - skip - trim) after
	return done text
}

function roff(text) {
	text = replace(text, "@[a-z_]+", "\\fI", "\\fP", 1, 0)
	text = replace(text, "dmp_[a-z_]+[(][)]", "\\fB", "\\fP(3)", 0, 2)
	text = replace(text, "-E[A-Z]+", "\\", "", 0, 0)
	return (text ~ /^[.']/ ? "\\&" : "") text "\n"
}

function heading(title, summary) {
	return ".TH " title " 3 \"devmempool " release "\" devmempool\n.nh\n.ad l\n" \
		".SH NAME\n" title " \\- " summary "\n"
}

function synopsis(code) {
	return ".SH SYNOPSIS\n.nf\n.B #include <devmempool.h>\n.PP\n" code ".fi\n.PP\n" \
		"Link with \\fBpkg\\-config \\-\\-libs devmempool\\fP.\n"
}

function section(title, text) {
	return text == "" ? "" : ".SH " title "\n" text
}

function see_also(text,    seen, type, list) {
	seen[name] = 1
	for (; match(text, /(struct|enum) dmp_[a-z_]+/); text = substr(text, RSTART + RLENGTH)) {
		type = substr(text, RSTART, RLENGTH)
		sub(/.* /, "", type)
		if (!(type in seen) && type != "dmp_pool" && type != "dmp_stream")
			list = list ".BR " type " (3),\n"
		seen[type] = 1
	}
	return list ".BR libdevmempool (3)\n"
}

function write_page(    path) {
	path = folder "/" name ".3"
	printf "%s", heading(name, summary) synopsis(code) \
		section(kind == "call" ? "ARGUMENTS" : "MEMBERS", part["members"]) \
		section("DESCRIPTION", part["description"]) section("RETURN VALUE", part["return"]) \
		section("SEE ALSO", see_also(code part["members"])) >path
	close(path)
	contents = contents ".TP\n.BR " name " (3)\n" roff(summary)
}

function read_title(line) {
	split("", part)
	code = ""
	if (sub(/^DOC: /, "", line)) {
		kind = "DOC"
		name = toupper(line)
		current = "description"
		return
	}
	kind = line ~ /^(struct|enum) / ? "type" : "call"
	summary = substr(line, index(line, " - ") + 3)
	match(line, /dmp_[a-z_]+/)
	name = substr(line, RSTART, RLENGTH)
	current = "members"
}

function read_comment(line,    lead) {
	if (line == "") {
		current = "description"
		new_paragraph = 1
		return
	}
	if (current == "members" && match(line, /^@[A-Za-z_]+: /)) {
		lead = ".TP\n.I " substr(line, 2, RLENGTH - 3) "\n"
		line = substr(line, RLENGTH + 1)
	} else if (match(line, /^- E[A-Z]+: /)) {
		lead = ".TP\n.B " substr(line, 3, RLENGTH - 4) "\n"
		line = substr(line, RLENGTH + 1)
	} else if (sub(/^Return: /, "", line)) {
		current = "return"
	} else if (new_paragraph && part[current] != "") {
		lead = ".PP\n"
	}
	new_paragraph = 0
	part[current] = part[current] lead roff(line)
}

/^\/\* [A-Za-z -]+ \*\/$/ {
	contents = contents ".SS " substr($0, 4, length($0) - 6) "\n"
}

$0 == "/**" {
	state = "title"
	next
}

state == "code" {
	line = $0
	gsub(/\t/, "        ", line)
	code = code line "\n"
	if (kind == "call" ? /;$/ : /^};/) {
		write_page()
		state = ""
	}
	next
}

state == "comment" && $0 == " */" {
	state = kind == "DOC" ? "" : "code"
	if (kind == "DOC")
		rules = rules section(name, part["description"])
}

state == "title" || state == "comment" {
	line = $0
	sub(/^ \*[ \t]*/, "", line)
	if (state == "title")
		read_title(line)
	else
		read_comment(line)
	state = "comment"
}

END {
	printf "%s", heading("libdevmempool", "allocate device memory, and free it in stream order") \
		synopsis("") rules section("CALLS AND TYPES", contents) \
		section("SEE ALSO", ".BR devmempoolctl (8)\n") >(folder "/libdevmempool.3")
}
