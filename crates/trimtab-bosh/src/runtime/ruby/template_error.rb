# frozen_string_literal: true

require 'ripper'
require_relative 'template_api'

module Trimtab
  # Words the failure of a template. Ruby's messages and those of authors quote values, so this
  # repeats only names, and text that stands in the template itself.
  class TemplateError
    REMEDY = 'check the properties that it reads'

    # `declared` has the names of the job's properties.
    def initialize(name, erb, declared = [])
      @name = name
      @declared = declared
      @erb = erb
    end

    def describe(error)
      "#{place(error.is_a?(SyntaxError) ? error.message.lines : error.backtrace)}: #{cause(error)}"
    end

    def place(frames)
      line = Array(frames).join("\n").b[/#{Regexp.escape(@erb.filename.b)}:(\d+)/n, 1]
      line ? "template #{@name}, line #{line}" : "template #{@name}"
    end

    private

    def cause(error)
      case error
      when TemplateApi::UnknownProperty then missing_property(error)
      when TemplateApi::UnknownLink then missing_link(error.message)
      when SyntaxError then 'it is not valid Ruby; correct it'
      when NoMemoryError then 'it ran out of memory; look for a loop'
      when NameError then "#{error.class}: #{quote(error.name.to_s)} is undefined here; #{REMEDY}"
      else "it raised #{error.class}#{own_words(error.message)}; #{REMEDY}"
      end
    end

    def missing_link(name)
      "#{known?(name) ? "the link #{name}" : 'a link whose name is computed'} is missing; provide it in the manifest"
    end

    def missing_property(error)
      names = error.names.select { |name| known?(name) }.join(' or ')
      return 'a property whose name is computed is missing; set it in the manifest' if names.empty?
      return "the link #{error.link} has no #{names}; set it on the link's provider" if error.link

      "the property #{names} is missing; set it in the manifest"
    end

    # A name that the template has computed may hold a value.
    def known?(name)
      @declared.include?(name) || @erb.src.b.include?(name.b)
    end

    def quote(name)
      known?(name) ? "`#{name}`" : 'a name'
    end

    # The longest string literal of the template with which the message begins.
    def own_words(message)
      literals = Ripper.lex(@erb.src).select { |_, type, _| type == :on_tstring_content }.map { |token| token[2] }
      start = literals.select { |text| message.b.start_with?(text.b) }.max_by(&:size)
      return '' unless start

      start.b == message.b ? %( "#{start}") : %( "#{start}...")
    end
  end
end
