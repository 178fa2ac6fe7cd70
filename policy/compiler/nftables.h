/* The packet filter of a networked sandbox. */
#pragma once

#include "policy/compiler/arena.h"
#include "proto/network.pb-c.h"

/* One netlink batch, in the arena, for a namespace that is wired as policy/wiring.h says. */
ProtobufCBinaryData nftables_compile(struct arena *arena, const Rules *rules);
