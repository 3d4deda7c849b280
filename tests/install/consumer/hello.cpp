/* A C++ program against an installed rdmx. */
#include <iostream>
#include <memory>

#include <rdmx/rdmx_cluster.h>

int main()
{
    rdmx_ctx *opened = nullptr;

    if (rdmx_ctx_open(nullptr, &opened) < 0) {
        std::cerr << rdmx_last_error() << '\n';
        return 1;
    }

    std::unique_ptr<rdmx_ctx, decltype(&rdmx_ctx_close)> ctx(opened, rdmx_ctx_close);
    rdmx_ctx_info info{};

    info.size = sizeof(info);
    rdmx_ctx_query(ctx.get(), &info);
    std::cout << "node " << rdmx_gaddr_node(rdmx_gaddr_make(3, RDMX_HOST, 0)) << " on "
              << info.device << '\n';
}
