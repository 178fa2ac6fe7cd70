#include "supervisor/gateway/output.h"

#include "supervisor/json.h"

#include <inttypes.h>
#include <sys/param.h>

void output_shell_command(Exec *exec, char *argv[3], const char *text)
{
	argv[0] = "bash";
	argv[1] = "-c";
	argv[2] = (char *)text;
	exec->argv = argv;
	exec->n_argv = 3;
	exec->or_sh = true;
}

void output_done(struct output *output)
{
	free(output->data);
	*output = (struct output){ output->limit };
}

static void cut_out(struct output *output, size_t from, size_t to)
{
	memmove(output->data + from, output->data + to, output->size - to);
	output->size -= to - from;
	output->cut += to - from;
	output->cut_at = from;
}

static void cut_to_limit(struct output *output)
{
	if (output->size > output->limit)
		cut_out(output, output->limit / 2,
			output->limit / 2 + output->size - output->limit);
}

int output_add(struct output *output, const void *data, size_t size, struct error *err)
{
	const size_t most = output->limit + output->limit / 2;

	if (MIN(output->size + size, most) > output->capacity) {
		const size_t capacity = MIN(2 * (output->size + size), most);
		char *grown = realloc(output->data, capacity);

		if (!grown)
			return fail(err, ERR_UNAVAILABLE, "out of memory; try again");
		output->data = grown;
		output->capacity = capacity;
	}
	for (size_t done = 0, part; done < size; done += part) {
		if (output->size == most)
			cut_to_limit(output);
		part = MIN(size - done, most - output->size);
		memcpy(output->data + output->size, (const char *)data + done, part);
		output->size += part;
	}
	return 0;
}

static bool continues(char byte)
{
	return (byte & 0xc0) == 0x80;
}

size_t output_unfinished(const char *data, size_t size)
{
	for (size_t count = 1; count <= MIN(size, 3); count++) {
		const unsigned char first = (unsigned char)data[size - count];

		if (!continues((char)first))
			return count < (first >= 0xf0	? 4U
					: first >= 0xe0 ? 3U
					: first >= 0xc2 ? 2U
							: 1U)
				       ? count
				       : 0;
	}
	return 0;
}

void output_finish(struct output *output, bool text)
{
	size_t end;

	cut_to_limit(output);
	if (!text || !output->cut)
		return;
	for (end = output->cut_at; end < output->cut_at + 3 && continues(output->data[end]);)
		end++;
	cut_out(output, output->cut_at - output_unfinished(output->data, output->cut_at), end);
}

void output_print(FILE *out, const struct output *output)
{
	const char *data = output->data ? output->data : "";

	(void)fputc('"', out);
	json_print_escaped(out, data, output->cut_at);
	if (output->cut)
		(void)fprintf(out, "\\n[... %" PRIu64 " bytes cut ...]\\n", output->cut);
	json_print_escaped(out, data + output->cut_at, output->size - output->cut_at);
	(void)fputc('"', out);
}

void output_print_piece(FILE *out, struct output_carry *carry, const void *data, size_t size)
{
	const char *rest = data;
	const bool ends = size == 0;

	(void)fputc('"', out);
	for (; size && continues(*rest) && output_unfinished(carry->bytes, carry->size); size--)
		carry->bytes[carry->size++] = *rest++;
	if (ends || size || !output_unfinished(carry->bytes, carry->size)) {
		json_print_escaped(out, carry->bytes, carry->size);
		carry->size = 0;
	}
	if (size) {
		carry->size = output_unfinished(rest, size);
		json_print_escaped(out, rest, size - carry->size);
		memcpy(carry->bytes, rest + size - carry->size, carry->size);
	}
	(void)fputc('"', out);
}
