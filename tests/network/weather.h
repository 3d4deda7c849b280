/* What befalls the link while the loads run, and the proof that it did. */
#ifndef RDMX_TESTS_NETWORK_WEATHER_H
#define RDMX_TESTS_NETWORK_WEATHER_H

#include "network/load.h"

/*
 * Both guests call this, each with its own loads. The compute guest leads: it goes through every
 * kind of outage once, and again until @seconds have passed. The link is sound on return.
 */
void endure_weather(struct load *loads, size_t count, unsigned seconds);

#endif
