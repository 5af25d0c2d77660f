"""Why some primitives have no kernel for secrets, and what to do instead."""

from spu_kernels.compiler.rules import REFUSALS

_REASONS = {
    "it would show a secret to ordinary code. Return the value, or open it on purpose with sk.reveal": """
        debug_callback debug_print pure_callback io_callback check inspect_sharding infeed outfeed
    """,
    "compiled or foreign code cannot run on shares. Call the JAX function that it was made from": """
        ffi_call call_exported cudnn_fusion custom_partitioning
    """,
    "it is for several devices, and a secure run has one. Use jax.vmap, and reduce along its axis": """
        all_gather all_gather_invariant all_gather_reduced all_to_all pbroadcast pdot pgather pmax pmin
        ppermute precv psend psum psum_invariant pvary ragged_all_to_all reduce_scatter shard_map xla_pmap
    """,
    "mutable references cannot hold secrets. Pass arrays, and update them with .at[...]": """
        addupdate empty_ref free_ref freeze get mutable_array new_ref run_state swap
    """,
    "it is a GPU kernel. Use the default implementation, jnp.einsum, or a BCOO matrix": """
        dot_product_attention_fwd_wrapper dot_product_attention_fp8_fwd_wrapper scaled_dot
        scaled_matmul_wrapper coo_spmm coo_spmv csr_spmm csr_spmv
    """,
    "its number of steps depends on the matrix. Use eigh for a symmetric one, or svd": "eig schur",
    "it has no kernel. Use jnp.linalg.qr, eigh or svd": "geqp3 hessenberg ormqr tridiagonal eigh_jacobi",
    "it has no kernel. Mask the rows of each group, and use jnp.einsum": "ragged_dot ragged_dot_general",
    "only its adding form, the gradient of pooling, has a kernel": "select_and_scatter",
    "a function with a custom_vjp has no forward derivative, in JAX either": "custom_lin",
    "it has no kernel. Add a small constant instead": "nextafter",
    "its series has no kernel. Interpolate in a public table with jnp.interp": """
        igamma_grad_a random_gamma_grad regularized_incomplete_beta
    """,
    "it samples by rejection, whose number of steps would show. Use a public key and public parameters": """
        random_gamma
    """,
    "only the default generator, threefry2x32, takes a secret key. Use that, or sk.public(key)": """
        philox2x32 philox4x32 rng_bit_generator rng_uniform threefry4x32
    """,
}
for _reason, _names in _REASONS.items():
    REFUSALS.update(dict.fromkeys(_names.split(), _reason))
