# frozen_string_literal: true

require 'yaml'

module Trimtab
  # Reads YAML that is to be a map. An error never quotes the file.
  module YamlFile
    # Leaves each scalar as it is written, so that `0123` and `no` stay what they are.
    class AsText < Psych::ScalarScanner
      def tokenize(text)
        text unless ['', '~', 'null'].include?(text)
      end
    end

    def self.read(path, name, scanner = Psych::ScalarScanner)
      documents = YAML.parse_stream(File.read(path, mode: 'rb:bom|utf-8').encode('utf-8')).children
      map = documents.map { |document| plain(document, scanner) }.compact.first || {}
      map.is_a?(Hash) ? map : raise(Failure, "#{name} is not a map; correct it")
    rescue Psych::SyntaxError => e
      raise Failure, "#{name}, line #{e.line}: it is not YAML (#{e.problem}); correct it"
    rescue Psych::Exception, EncodingError => e
      raise Failure, "#{name} is not plain YAML (#{e.class}); correct it"
    end

    # A tag makes no object, as properties can reach a rendered file.
    def self.plain(document, scanner)
      classes = Psych::ClassLoader::Restricted.new(%w[Date Symbol Time], [])
      Psych::Visitors::ToRuby.new(scanner.new(classes), classes).accept(document)
    end
    private_class_method :plain
  end
end
