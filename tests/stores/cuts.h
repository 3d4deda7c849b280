/* Cuts of a job's control connections. A program that links this has its socket calls wrapped. */
#ifndef TESTS_STORES_CUTS_H
#define TESTS_STORES_CUTS_H

#define MAX_HOSTS 16

/* A host is a numbered process. Call this before forking them, with the path of the job's store. */
void cuts_open(const char *store);
void cuts_become(unsigned host);

/* Hosts hear only those on the same island. All start on 0, where the store is. */
void cuts_move(unsigned host, unsigned island);

#endif
