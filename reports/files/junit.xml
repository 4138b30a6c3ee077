<?xml version="1.0" encoding="UTF-8"?>
{# A failure is the work's fault; an error is the lab's. #}
<testsuites name="{{ title }}" tests="{{ cases|length }}"
  {%- for kind, attribute in [("failure", "failures"), ("error", "errors")] %} {{ attribute }}="{{ cases|selectattr("kind", "eq", kind)|list|length }}"{% endfor %}>
{% for suite, members in cases|groupby("suite", case_sensitive=true) %}
  <testsuite name="{{ suite }}" timestamp="{{ run.started[:19] }}" tests="{{ members|length }}"
  {%- for kind, attribute in [("failure", "failures"), ("error", "errors"), ("skipped", "skipped")] %} {{ attribute }}="{{ members|selectattr("kind", "eq", kind)|list|length }}"{% endfor %} time="{{ members|map(attribute="seconds")|sum|round(3) }}">
  {% for case in members %}
    <testcase classname="{{ suite }}" name="{{ case.name }}" time="{{ case.seconds|round(3) }}">
    {% if case.kind == "skipped" %}
      <skipped message="{{ case.label }}: {{ case.text }}"/>
    {% elif case.kind %}
      <{{ case.kind }} type="{{ case.label }}" message="{{ case.text|lines|first|default(case.label) }}">{{ case.text }}</{{ case.kind }}>
    {% endif %}
    {% if case.output %}
      <system-out>{{ case.output|join("\n") }}</system-out>
    {% endif %}
    </testcase>
  {% endfor %}
  </testsuite>
{% endfor %}
</testsuites>
