/* Prints how often each word of standard input occurs, in order of first appearance. */
#include <stdio.h>
#include <string.h>

#define MAX_WORDS 1000

int main(void)
{
	static char words[MAX_WORDS + 1][64];
	int counts[MAX_WORDS] = { 0 }, known = 0;

	while (known < MAX_WORDS && scanf("%63s", words[known]) == 1) {
		int at = 0;

		while (strcmp(words[at], words[known]) != 0)
			at++;
		counts[at]++;
		known += at == known;
	}
	for (int i = 0; i < known; i++)
		printf("%d %s\n", counts[i], words[i]);
	return 0;
}
