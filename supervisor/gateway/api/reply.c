/* The call to cubbyd, and its answers as a reply or as events. */
#include "supervisor/gateway/api/api.h"

#include "supervisor/copy.h"

#include <ctype.h>
#include <sys/param.h>

#define KEEP_ALIVE_MS 15000
#define MAX_NOTICES 8

const char *api_encode(const char *value, const char *kept, char *text, size_t size)
{
	char *end = text;

	for (; *value && end + sizeof "%00" <= text + size; value++)
		if (isalnum((unsigned char)*value) || strchr(kept, *value))
			*end++ = *value;
		else
			end += sprintf(end, "%%%02X", (unsigned char)*value);
	*end = '\0';
	return text;
}

int api_start(struct api_request *request, const struct frame_fds *fds, struct error *err)
{
	request->called = true;
	return backend_start(&request->backend, &request->dialogue, &request->call, fds, err);
}

static int flush(struct api_request *request, struct error *err)
{
	return fflush(request->out) != 0 || ferror(request->out) ? api_no_memory(err) : 0;
}

int api_send_piece(struct api_request *request, const char *type, struct error *err)
{
	if (flush(request, err) < 0)
		return -1;
	rewind(request->out);
	if (!request->begun) {
		exchange_add_header(request->exchange, "X-Accel-Buffering", "no"); /* For nginx. */
		if (exchange_begin(request->exchange, 200, type, EXCHANGE_UNKNOWN_SIZE, err) < 0)
			return -1;
		request->begun = true;
	}
	return exchange_write(request->exchange, request->text, request->size, err);
}

void api_begin_event(struct api_request *request, const char *name)
{
	(void)fprintf(request->out, "event: %s\ndata: ", name);
}

int api_end_event(struct api_request *request, struct error *err)
{
	(void)fputs("\n\n", request->out);
	return api_send_piece(request, EVENTS_TYPE, err);
}

int api_event(struct api_request *request, const char *name, const ProtobufCMessage *message,
	      struct error *err)
{
	api_begin_event(request, name);
	json_print_message(request->out, message);
	return api_end_event(request, err);
}

int api_await(struct api_request *request, struct pollfd other, struct error *err)
{
	for (;;) {
		struct pollfd events[] = { { request->dialogue.socket, POLLIN },
					   other,
					   request->backend.cancel };
		const int ready =
			poll(events, ARRAY_LEN(events), request->events ? KEEP_ALIVE_MS : -1);

		if (events[2].revents || (ready < 0 && errno != EINTR))
			return fail(err, ERR_UNAVAILABLE, "interrupted");
		if (ready > 0)
			return events[0].revents != 0;
		if (ready == 0 && (fputs(": waiting\n\n", request->out),
				   api_send_piece(request, EVENTS_TYPE, err)) < 0)
			return -1;
	}
}

int api_next(struct api_request *request, struct error *err)
{
	const Answer *answer;
	char text[512];

	if ((request->events && api_await(request, (struct pollfd){ -1 }, err) < 0) ||
	    dialogue_next(&request->dialogue, err) < 0)
		return -1;
	answer = request->dialogue.answer;
	if (*answer->notice && !request->begun && request->notices++ < MAX_NOTICES)
		exchange_add_header(request->exchange, "Cubby-Notice",
				    api_encode(answer->notice, " '-./:;_()", text, sizeof text));
	if (answer->approval && answer->more && request->events)
		return api_event(request, "approval", &answer->approval->base, err);
	return 0;
}

int api_finish(struct api_request *request, struct error *err)
{
	while (!dialogue_ended(&request->dialogue))
		if (api_next(request, err) < 0)
			return -1;
	return 0;
}

int api_ask(struct api_request *request, struct error *err)
{
	return api_start(request, NULL, err) < 0 ? -1 : api_finish(request, err);
}

int api_await_descriptor(struct api_request *request, int *ret_fd, struct error *err)
{
	struct dialogue *dialogue = &request->dialogue;

	while (!dialogue_ended(dialogue) && dialogue->fds.count == 0)
		if (api_next(request, err) < 0)
			return -1;
	*ret_fd = dialogue->fds.count ? take_fd(&dialogue->fds.fd[0]) : -1;
	return 0;
}

Answer *api_keep_answer(const struct api_request *request, struct error *err)
{
	Answer *copy = message_copy(&request->dialogue.answer->base);

	if (!copy)
		(void)api_no_memory(err);
	return copy;
}

const ProtobufCFieldDescriptor *api_answer_field(const struct api_route *route)
{
	return protobuf_c_message_descriptor_get_field_by_name(&answer__descriptor, route->answer);
}

size_t api_items(const struct api_request *request, ProtobufCMessage *const **ret_items)
{
	const ProtobufCFieldDescriptor *field = api_answer_field(request->route);
	const char *answer = (const char *)request->dialogue.answer;

	*ret_items = (ProtobufCMessage *const *)(answer + field->offset);
	if (field->label != PROTOBUF_C_LABEL_REPEATED)
		return **ret_items != NULL;
	*ret_items = *(ProtobufCMessage *const *const *)(answer + field->offset);
	return *(const size_t *)(answer + field->quantifier_offset);
}

unsigned api_status(const struct api_route *route)
{
	if (route->status)
		return route->status;
	return route->answer || route->reply[0] || (route->flags & API_DOWNLOAD) ? 200 : 204;
}

int api_charge(struct api_request *request, struct error *err)
{
	const size_t before = request->reserved;

	if (flush(request, err) < 0)
		return -1;
	request->reserved = MAX(before, request->size);
	return exchange_charge(request->exchange, request->reserved - before, err);
}

int api_send(struct api_request *request, struct error *err)
{
	char *text;

	(void)fputc('\n', request->out);
	if (api_charge(request, err) < 0)
		return -1;
	(void)fclose(request->out);
	text = request->text;
	request->out = NULL;
	request->text = NULL;
	if (!text)
		return api_no_memory(err);
	return exchange_reply_owned(request->exchange,
				    request->status ? request->status : api_status(request->route),
				    JSON_TYPE, text, request->size);
}

int api_reply(struct api_request *request, const ProtobufCMessage *message, struct error *err)
{
	json_print_message(request->out, message);
	return api_send(request, err);
}

int api_serve_plainly(struct api_request *request, struct error *err)
{
	ProtobufCMessage *const *items;
	bool found = false;

	if (api_start(request, NULL, err) < 0)
		return -1;
	while (!dialogue_ended(&request->dialogue)) {
		if (api_next(request, err) < 0)
			return -1;
		if (request->route->answer && api_items(request, &items) > 0) {
			rewind(request->out);
			json_print_message(request->out, items[0]);
			found = true;
		}
	}
	if (!request->route->answer)
		return exchange_reply(request->exchange, 204, NULL, "", 0);
	return found ? api_send(request, err)
		     : fail(err, ERR_NOT_FOUND, "you have none of that name; list them to see");
}

int api_serve_events(struct api_request *request, struct error *err)
{
	const char *name = request->route->operation == CALL__OPERATION_AUDIT ? "record" : "change";
	Nothing nothing = NOTHING__INIT;
	bool ready = false;

	request->events = true;
	if (api_start(request, NULL, err) < 0)
		return -1;
	while (!dialogue_ended(&request->dialogue)) {
		ProtobufCMessage *const *items;
		size_t count;

		if (api_next(request, err) < 0)
			return -1;
		count = api_items(request, &items);
		for (size_t i = 0; i < count; i++)
			if (api_event(request, name, items[i], err) < 0)
				return -1;
		if (count > 0 || ready || request->dialogue.answer->approval)
			continue;
		ready = true;
		if (api_event(request, "ready", &nothing.base, err) < 0)
			return -1;
	}
	return 0;
}
