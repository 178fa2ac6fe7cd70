#include "supervisor/egress/dns.h"

#include "supervisor/egress/cursor.h"

#include <arpa/nameser.h>
#include <ctype.h>

#define FLAG_RESPONSE 0x8000
#define FLAG_TRUNCATED 0x0200
#define FLAG_RECURSION_DESIRED 0x0100
#define FLAG_RECURSION_AVAILABLE 0x0080
#define OPCODE_SHIFT 11

#define POINTER (NS_CMPRSFLGS << 8)
#define MAX_POINTERS 127 /* One for each label of the longest name. */
#define MAX_UDP 4096
#define OPT_SIZE (1 + NS_RRFIXEDSZ)
#define TYPE_SVCB 64
#define TYPE_HTTPS 65

struct header {
	uint16_t id, flags, questions, answers, authorities, additionals;
};

struct record {
	bool at_root;
	uint16_t type, class;
	uint32_t ttl;
	struct cursor data;
};

static struct header read_header(struct cursor *from)
{
	uint16_t fields[6];

	for (size_t i = 0; i < ARRAY_LEN(fields); i++)
		fields[i] = cursor_number(from, 2);
	return (struct header){ fields[0], fields[1], fields[2], fields[3], fields[4], fields[5] };
}

/*
 * Steps over a name. A pointer may lead only to what lies between the header and the labels that
 * led to it, so it cannot loop, and stays good when the header changes and the tail is cut off.
 */
static bool skip_name(const uint8_t *message, struct cursor *from)
{
	size_t start = from->at - message, length = 0, pointers = 0;
	struct cursor earlier;

	for (;;) {
		const uint32_t label = cursor_number(from, 1);

		if (label >= NS_CMPRSFLGS) {
			const size_t target = (label << 8 | cursor_number(from, 1)) - POINTER;

			if (from->failed || target < NS_HFIXEDSZ || target >= start ||
			    ++pointers > MAX_POINTERS)
				return false;
			earlier = (struct cursor){ message + target, start - target };
			from = &earlier;
			start = target;
			continue;
		}
		length += 1 + label;
		if (label > NS_MAXLABEL || length > NS_MAXCDNAME || cursor_take(from, label).failed)
			return false;
		if (label == 0)
			return true;
	}
}

static bool read_record(const uint8_t *message, struct cursor *from, struct record *ret)
{
	const size_t before = from->left;

	if (!skip_name(message, from))
		return false;
	ret->at_root = before - from->left == 1;
	ret->type = cursor_number(from, 2);
	ret->class = cursor_number(from, 2);
	ret->ttl = cursor_number(from, 4);
	ret->data = cursor_vector(from, 2);
	return !from->failed;
}

/* Takes labels that skip_name() has passed, with no pointer among them. */
static bool read_host_name(struct cursor labels, char ret[NAME_SIZE])
{
	char text[NS_MAXCDNAME];
	size_t length = 0;

	for (struct cursor label; (label = cursor_vector(&labels, 1)).left;) {
		if (memchr(label.at, '.', label.left))
			return false;
		memcpy(text + length, label.at, label.left);
		length += label.left;
		text[length++] = '.';
	}
	return length && name_parse(text, length, ret);
}

/* Returns the class, or -1. Nothing comes before the question, so it can hold no pointer. */
static int read_question(const uint8_t *message, struct cursor *from, struct dns_query *query)
{
	struct cursor question = *from;

	if (!skip_name(message, from) || from->left < NS_QFIXEDSZ)
		return -1;
	if (!read_host_name(question, query->name))
		query->name[0] = '\0';
	query->question_size = question.left - from->left + NS_QFIXEDSZ;
	cursor_copy(&question, query->question, query->question_size);
	query->type = cursor_number(from, 2);
	return cursor_number(from, 2);
}

/* Options, such as cookies, and other records, such as signatures, are passed over. */
static int read_additionals(const uint8_t *message, struct cursor *from, size_t count,
			    struct dns_query *query)
{
	int code = ns_r_noerror;
	struct record record;

	while (count--) {
		if (!read_record(message, from, &record))
			return ns_r_formerr;
		if (record.type != ns_t_opt)
			continue;
		if (query->has_edns || !record.at_root)
			return ns_r_formerr;
		query->has_edns = true;
		if (record.class > NS_PACKETSZ)
			query->udp_size = record.class < MAX_UDP ? record.class : MAX_UDP;
		if (record.ttl >> 16 & 0xff)
			code = ns_r_badvers;
	}
	return code;
}

int dns_parse_query(const uint8_t *message, size_t size, struct dns_query *ret)
{
	struct cursor from = { message, size };
	const struct header header = read_header(&from);

	*ret = (struct dns_query){ .id = header.id,
				   .opcode = header.flags >> OPCODE_SHIFT & 0xf,
				   .recursion_desired = header.flags & FLAG_RECURSION_DESIRED,
				   .udp_size = NS_PACKETSZ };
	if (from.failed || header.flags & FLAG_RESPONSE)
		return DNS_IGNORE;

	const int class = header.questions == 1 ? read_question(message, &from, ret) : -1;
	const int code = class < 0 || header.answers || header.authorities
				 ? ns_r_formerr
				 : read_additionals(message, &from, header.additionals, ret);

	if (ret->opcode != ns_o_query || (code == ns_r_noerror && class != ns_c_in))
		return ns_r_notimpl;
	return code;
}

static bool fits(const struct dns_query *query, size_t records_size, size_t limit)
{
	const size_t rest = NS_HFIXEDSZ + query->question_size + (query->has_edns ? OPT_SIZE : 0);

	return rest + records_size <= (limit < DNS_MAX_MESSAGE ? limit : DNS_MAX_MESSAGE);
}

/* The header and the question. Returns where the answers go. */
static uint8_t *begin_reply(const struct dns_query *query, int code, size_t count, bool whole,
			    uint8_t *to)
{
	to = cursor_put16(to, query->id);
	to = cursor_put16(to, FLAG_RESPONSE | query->opcode << OPCODE_SHIFT |
				      (whole ? 0 : FLAG_TRUNCATED) |
				      (query->recursion_desired ? FLAG_RECURSION_DESIRED : 0) |
				      FLAG_RECURSION_AVAILABLE | (code & 0xf));
	to = cursor_put16(to, query->question_size > 0);
	to = cursor_put16(to, count);
	to = cursor_put16(to, 0);
	to = cursor_put16(to, query->has_edns);
	return mempcpy(to, query->question, query->question_size);
}

/* What follows a record's name. */
static uint8_t *put_fields(uint8_t *to, uint16_t type, uint16_t class, uint32_t ttl, size_t size)
{
	to = cursor_put16(cursor_put16(to, type), class);
	to = cursor_put16(cursor_put16(to, ttl >> 16), ttl & 0xffff);
	return cursor_put16(to, size);
}

static uint8_t *end_reply(const struct dns_query *query, int code, uint8_t *to)
{
	if (!query->has_edns)
		return to;
	*to++ = 0;
	return put_fields(to, ns_t_opt, MAX_UDP, (uint32_t)code >> 4 << 24, 0);
}

size_t dns_reply(const struct dns_query *query, int code, const struct address *addresses,
		 size_t count, uint32_t ttl, uint8_t *reply, size_t limit)
{
	const size_t width = query->type == ns_t_a ? NS_INADDRSZ : NS_IN6ADDRSZ;
	size_t kept = 0;
	uint8_t *to;

	/* musl before 1.2.4 never asks again over TCP, and makes do with a part. */
	while (kept < count && fits(query, (kept + 1) * (NS_INT16SZ + NS_RRFIXEDSZ + width), limit))
		kept++;
	to = begin_reply(query, code, kept, kept == count, reply);
	for (size_t i = 0; i < kept; i++) {
		to = cursor_put16(to, POINTER | NS_HFIXEDSZ);
		to = put_fields(to, query->type, ns_c_in, ttl, width);
		to = mempcpy(to, addresses[i].bytes + NS_IN6ADDRSZ - width, width);
	}
	return end_reply(query, code, to) - reply;
}

static bool same_question(const struct dns_query *query, struct cursor question)
{
	for (size_t i = 0; i < query->question_size; i++) {
		const int ours = query->question[i], theirs = cursor_number(&question, 1);
		const bool in_name = i + NS_QFIXEDSZ < query->question_size;

		if (in_name ? tolower(ours) != tolower(theirs) : ours != theirs)
			return false;
	}
	return query->question_size && !question.failed;
}

/* Checks the data of addresses, and of the types in which clients expand names (RFC 3597). */
static bool is_sound(const uint8_t *message, struct record record)
{
	static const struct layout {
		uint16_t type;
		uint8_t bytes_before, strings, names, bytes_after;
	} layouts[] = {
		{ ns_t_a, 4 },
		{ ns_t_aaaa, 16 },
		{ ns_t_ns, 0, 0, 1 },
		{ ns_t_cname, 0, 0, 1 },
		{ ns_t_dname, 0, 0, 1 },
		{ ns_t_ptr, 0, 0, 1 },
		{ ns_t_soa, 0, 0, 2, 20 },
		{ ns_t_mx, 2, 0, 1 },
		{ ns_t_srv, 6, 0, 1 },
		{ ns_t_naptr, 4, 3, 1 },
		{ ns_t_rp, 0, 0, 2 },
		{ ns_t_afsdb, 2, 0, 1 },
	};

	for (const struct layout *row = layouts; row < layouts + ARRAY_LEN(layouts); row++) {
		if (row->type != record.type)
			continue;
		cursor_take(&record.data, row->bytes_before);
		for (int i = 0; i < row->strings; i++)
			cursor_vector(&record.data, 1);
		for (int i = 0; i < row->names; i++)
			if (!skip_name(message, &record.data))
				return false;
		cursor_take(&record.data, row->bytes_after);
		return cursor_finished(&record.data);
	}
	return record.type != ns_t_opt;
}

/*
 * Shortens *answers to the records to pass on, and returns their number, or -1. They end before any
 * service binding, which could hold the keys to hide a server name with.
 */
static int measure_answers(const uint8_t *message, struct cursor *answers, int count)
{
	struct cursor from = *answers;
	struct record record;
	int kept = 0;

	for (answers->left = 0; kept < count; kept++) {
		if (!read_record(message, &from, &record) || !is_sound(message, record))
			return -1;
		if (record.type == TYPE_SVCB || record.type == TYPE_HTTPS)
			break;
		answers->left = from.at - answers->at;
	}
	return kept;
}

size_t dns_reply_from(const struct dns_query *query, const uint8_t *upstream, size_t size,
		      uint8_t *reply, size_t limit)
{
	struct cursor from = { upstream, size };
	const struct header header = read_header(&from);
	const int code = header.flags & 0xf;
	int count = -1;

	/* The questions are equally long, so the answers keep their offsets. */
	if ((header.flags & (FLAG_RESPONSE | 0xf << OPCODE_SHIFT | FLAG_TRUNCATED)) ==
		    FLAG_RESPONSE &&
	    header.questions == 1 && same_question(query, cursor_take(&from, query->question_size)))
		count = measure_answers(upstream, &from, header.answers);
	if (count < 0)
		return dns_reply(query, ns_r_servfail, NULL, 0, 0, reply, limit);

	const bool whole = fits(query, from.left, limit);
	uint8_t *to = begin_reply(query, code, whole ? count : 0, whole, reply);

	return end_reply(query, code, mempcpy(to, from.at, whole ? from.left : 0)) - reply;
}

static bool is_blank(uint8_t byte)
{
	return isspace(byte);
}

static bool is_value(uint8_t byte)
{
	return !isspace(byte) && byte != '#' && byte != ';';
}

size_t dns_parse_resolvers(const char *text, size_t size, struct address *ret, size_t capacity)
{
	struct cursor from = { (const uint8_t *)text, size }, line;
	size_t count = 0;

	while (from.left && count < capacity) {
		cursor_line(&from, &line);
		if (!cursor_skip(&line, "nameserver") || !cursor_span(&line, is_blank).left)
			continue;

		const struct cursor value = cursor_span(&line, is_value);

		count += address_parse((const char *)value.at, value.left, &ret[count]);
	}
	return count;
}
