/* The form of a token's secret, and a link's: the prefix, and then lower-case hexadecimal. */
#pragma once

#define TOKEN_PREFIX "e2b_" /* E2B's clients refuse any other. */
#define TOKEN_DIGITS 40
#define TOKEN_SECRET_TEXT (sizeof TOKEN_PREFIX + TOKEN_DIGITS)
