#include "dispatch/os/tool_system.h"

#include <mach/mach.h>
#include <math.h>

/* Inactive pages are given up when a program asks for more. */
double lowtri_available_bytes(void) {
    vm_statistics64_data_t pages;
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    const mach_port_t host = mach_host_self();
    const kern_return_t outcome =
        host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count);
    mach_port_deallocate(mach_task_self(), host);
    if (outcome != KERN_SUCCESS) return INFINITY;
    return ((double)pages.free_count + pages.inactive_count) * (double)vm_kernel_page_size;
}
