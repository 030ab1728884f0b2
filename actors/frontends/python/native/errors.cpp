#include <map>
#include <string>

#include <troupe/error.hpp>

#include "bindings.hpp"

namespace troupe::python {
namespace {

/// The module owns the classes, and is never unloaded.
struct ErrorClasses {
  nb::handle base;
  std::map<Errc, nb::handle> by_code;
};

void raise_in_python(const ErrorClasses& classes, const Error& error) {
  const auto found = classes.by_code.find(error.code());
  const nb::handle type = found == classes.by_code.end() ? classes.base : found->second;
  const std::string text = error.description();
  const nb::object raised =
      type(nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace")));
  const std::string_view code = to_string(error.code());
  raised.attr("code") = nb::str(code.data(), code.size());
  PyErr_SetObject(type.ptr(), raised.ptr());
}

}  // namespace

void bind_errors(nb::module_& module) {
  const auto define = [&](const std::string& name, const char* doc, nb::handle bases) {
    const std::string path = nb::cast<nb::str>(module.attr("__name__")).c_str() + ('.' + name);
    const nb::handle type = PyErr_NewExceptionWithDoc(path.c_str(), doc, bases.ptr(), nullptr);
    if (!type) nb::raise_python_error();
    module.attr(name.c_str()) = type;
    return type;
  };
  auto* classes = new ErrorClasses{
      .base = define("Error", "A failure in troupe. `code` names its kind, such as \"overloaded\".",
                     PyExc_RuntimeError)};
  classes->base.attr("code") = "failed";
  const auto derive = [&](const char* name, const char* doc, PyObject* builtin,
                          std::initializer_list<Errc> codes) {
    const nb::handle type = define(name, doc, nb::make_tuple(classes->base, nb::handle(builtin)));
    for (const Errc code : codes) classes->by_code[code] = type;
  };
  derive("InvalidArgumentError", "A setting, a shape or a file's contents cannot be used.",
         PyExc_ValueError, {Errc::invalid_argument, Errc::shape_mismatch, Errc::bad_format});
  derive("TypeMismatchError", "An array has the wrong element type.", PyExc_TypeError,
         {Errc::type_mismatch});
  derive("NotFoundError", "There is no file, or nothing else, of that name.",
         PyExc_FileNotFoundError, {Errc::not_found});
  derive("FileError", "The operating system refused a file operation.", PyExc_OSError, {Errc::io});
  derive("OutOfMemoryError", "A scope's limit, or the machine's memory, is used up.",
         PyExc_MemoryError, {Errc::out_of_memory});
  derive("DeadlineExceededError", "The time that was allowed ran out.", PyExc_TimeoutError,
         {Errc::deadline_exceeded});

  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* payload) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          raise_in_python(*static_cast<const ErrorClasses*>(payload), error);
        }
      },
      classes);
}

}  // namespace troupe::python
