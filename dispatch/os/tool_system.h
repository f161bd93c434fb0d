/* What else the tools ask of the operating system. */
#ifndef LOWTRI_DISPATCH_OS_TOOL_SYSTEM_H
#define LOWTRI_DISPATCH_OS_TOOL_SYSTEM_H

/* The least of what is unused, and of the limits on the container and on the address space. Ask
 * first: a system may grant memory that it does not have, and kill the process that touches it. */
double lowtri_available_bytes(void);

#endif
