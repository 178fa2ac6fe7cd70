#include "supervisor/daemon/message.h"

#include "common/hex.h"

#include "common/text.h"

#include <nettle/sha2.h>
#include <sys/socket.h>

#define REPLACEMENT "\xef\xbf\xbd"

int message_open_socket(int channel, const ProtobufCMessage *request, const ProtobufCMessage *first)
{
	auto_fds struct frame_fds theirs = { 0 };
	auto_close int ours = -1;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, theirs.fd) < 0)
		return -1;
	theirs.count = 1;
	ours = theirs.fd[1];
	if ((first && frame_send(ours, first, NULL, deadline_in(0)) < 0) ||
	    frame_send(channel, request, &theirs, deadline_in(0)) < 0)
		return -1;
	return take_fd(&ours);
}

/* Visits every string, and stops with false at the first for which `visit` gives that. */
static bool each_string(const ProtobufCMessage *message, bool (*visit)(char **text))
{
	for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
		const char *quantifier = (const char *)message + field->quantifier_offset;
		void **values = (void **)((char *)message + field->offset);
		size_t count = 1;

		if ((field->type != PROTOBUF_C_TYPE_STRING &&
		     field->type != PROTOBUF_C_TYPE_MESSAGE) ||
		    ((field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) &&
		     *(const uint32_t *)quantifier != field->id))
			continue;
		if (field->label == PROTOBUF_C_LABEL_REPEATED) {
			count = *(const size_t *)quantifier;
			values = *values;
		}
		for (size_t j = 0; j < count; j++)
			if (values[j] && !(field->type == PROTOBUF_C_TYPE_STRING
						   ? visit((char **)&values[j])
						   : each_string(values[j], visit)))
				return false;
	}
	return true;
}

static bool is_text(char **text)
{
	size_t length = 1;

	for (const char *rest = *text; *rest && length > 0; rest += length)
		length = text_char_length(rest);
	return length > 0;
}

static bool mend(char **text)
{
	char *mended, *end;

	if (is_text(text))
		return true;
	end = mended = calloc(strlen(*text) + 1, strlen(REPLACEMENT));
	if (!mended)
		return false;
	for (const char *rest = *text; *rest;) {
		size_t length = text_char_length(rest);

		end = length ? mempcpy(end, rest, length) : stpcpy(end, REPLACEMENT);
		rest += length ? length : 1;
	}
	free(*text);
	*text = mended;
	return true;
}

bool message_is_text(const ProtobufCMessage *message)
{
	return each_string(message, is_text);
}

int message_mend(ProtobufCMessage *message)
{
	return each_string(message, mend) ? 0 : -1;
}

bool message_list_has(char *const *list, size_t count, const char *text)
{
	for (size_t i = 0; i < count; i++)
		if (streq(list[i], text))
			return true;
	return false;
}

/* Does nothing if it is there already. */
int message_list_add(char ***list, size_t *count, const char *text, size_t length)
{
	char *copy = strndup(text, length), **longer;

	if (copy && message_list_has(*list, *count, copy)) {
		free(copy);
		return 0;
	}
	longer = copy ? reallocarray(*list, *count + 1, sizeof *longer) : NULL;
	if (!longer) {
		free(copy);
		return -1;
	}
	*list = longer;
	longer[(*count)++] = copy;
	return 0;
}

void message_list_remove(char **list, size_t *count, const char *text)
{
	for (size_t i = 0; i < *count; i++) {
		if (streq(list[i], text)) {
			free(list[i]);
			memmove(list + i, list + i + 1, (--*count - i) * sizeof *list);
			return;
		}
	}
}

void message_hash(const void *bytes, size_t size, char *ret)
{
	uint8_t digest[SHA256_DIGEST_SIZE];
	struct sha256_ctx state;

	sha256_init(&state);
	sha256_update(&state, size, bytes);
	sha256_digest(&state, sizeof digest, digest);
	hex_format(ret, digest, sizeof digest);
}
