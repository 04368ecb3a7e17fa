/* Stand-in: the macros that declare members. */
#pragma once
#define __DECLARE_FLEX_ARRAY(element, name) struct { struct {} __empty_##name; element name[]; }
#define __struct_group(tag, name, attributes, ...) \
	union { struct { __VA_ARGS__ } attributes; struct tag { __VA_ARGS__ } attributes name; } attributes
#define __counted_by(member)
#define __counted_by_le(member)
#define __counted_by_be(member)
#define __counted_by_ptr(member)
#define __kernel_nonstring
