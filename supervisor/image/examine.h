/* What is read from an image's files, once its layers are unpacked. */
#pragma once

#include "policy/compiler/arena.h"
#include "supervisor/image/stack.h"

/* Refuses it if its shell, or the like, is for another kind of processor. */
int examine_architecture(const struct stack *stack, struct error *err) must_check;

/* Fills in passwd and group. */
int examine_accounts(const struct stack *stack, struct arena *arena, Image *image,
		     struct error *err) must_check;
